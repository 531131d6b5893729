if(KVSTRESS_PYTHON)
  add_test(NAME python COMMAND ${KVSTRESS_INTERPRETER} -m pytest -q -rs -p no:cacheprovider
                               ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(python PROPERTIES ENVIRONMENT
    "KVSTRESS_PROGRAM=$<TARGET_FILE:kvstress>;PYTHONPATH=${PROJECT_BINARY_DIR}/python")
else()
  kvstress_skipped_test(python
    "the Python tests need a python3 with its headers, numpy, pybind11 and pytest")
endif()
