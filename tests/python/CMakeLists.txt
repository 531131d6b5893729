if(NOT KVSTRESS_PYTHON)
  kvstress_skipped_test(python
    "the Python tests need a python3 with its headers, numpy, pybind11 and pytest")
  return()
endif()

# `needed` is a package, without which pytest would find no test and fail.
function(kvstress_pytest name interpreter needed)
  execute_process(COMMAND ${interpreter} -c "import importlib.metadata as m; m.version('${needed}')"
                  RESULT_VARIABLE is_missing ERROR_QUIET)
  if(is_missing)
    kvstress_skipped_test(${name} "the ${name} tests need a python with ${needed}")
    return()
  endif()
  kvstress_add_test(${name} ${interpreter} -m pytest -q -rs -p no:cacheprovider ${ARGN})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
               PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
endfunction()

set(KVSTRESS_KVPRESS_PYTHON ${KVSTRESS_INTERPRETER} CACHE FILEPATH
    "A python with kvpress, which pins an older transformers")
set(borrowed tests/python/borrowed)
kvstress_pytest(python ${KVSTRESS_INTERPRETER} pytest tests/python --ignore ${borrowed})
kvstress_pytest(transformers ${KVSTRESS_INTERPRETER} transformers
                ${borrowed} --ignore ${borrowed}/test_presses.py)
# The older transformers also runs the seven families.
kvstress_pytest(kvpress ${KVSTRESS_KVPRESS_PYTHON} kvpress ${borrowed}/test_presses.py
                ${borrowed}/test_models.py::test_a_model_equals_generate_and_masked_attention)
set_tests_properties(transformers kvpress PROPERTIES COST 500)

# What people see: the live table in a terminal emulator, and the page in a browser.
kvstress_pytest(terminal ${KVSTRESS_INTERPRETER} pyte tests/screens/test_terminal.py)
find_program(KVSTRESS_BROWSER NAMES chromium chromium-browser google-chrome)
if(KVSTRESS_BROWSER)
  kvstress_pytest(page ${KVSTRESS_INTERPRETER} playwright tests/screens/test_page.py)
  set_property(TEST page APPEND PROPERTY ENVIRONMENT KVSTRESS_BROWSER=${KVSTRESS_BROWSER})
else()
  kvstress_skipped_test(page "the page's tests need Chromium")
endif()
