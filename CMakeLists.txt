cmake_minimum_required(VERSION 3.22)
project(kvstress VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "A long-context stress test for KV-cache compression")

option(KVSTRESS_TESTS "Build the tests" OFF)
option(KVSTRESS_PYTHON "Build the Python package, in build/python" OFF)
option(KVSTRESS_FUZZ "Build the fuzzers in place of the tests; see the preset `fuzz`" OFF)
option(KVSTRESS_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/conda.cmake)
include(cmake/missing_packages.cmake)
include(cmake/compiler.cmake)
include(cmake/layers.cmake)

# Includes point one way, down this list.
add_subdirectory(common)
add_subdirectory(records)
add_subdirectory(tokenizer)
add_subdirectory(kernels)
add_subdirectory(engine)
add_subdirectory(datasets)
add_subdirectory(tasks)
add_subdirectory(reports)
add_subdirectory(evaluator)
if(KVSTRESS_PYTHON)
  add_subdirectory(python)
endif()

include(cmake/arrow.cmake)
include(cmake/packaging.cmake)

if(KVSTRESS_FUZZ)
  add_subdirectory(tests/fuzz)
elseif(KVSTRESS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
