if(KVSTRESS_PYTHON)
  kvstress_add_test(python ${KVSTRESS_INTERPRETER} -m pytest -q -rs -p no:cacheprovider tests/python)
  set_property(TEST python APPEND PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
else()
  kvstress_skipped_test(python
    "the Python tests need a python3 with its headers, numpy, pybind11 and pytest")
endif()
