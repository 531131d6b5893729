set(KVSTRESS_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO where nvcc works")

# kvstress_find_nvcc(<result>): whether to build the CUDA back end.
#
# enable_language() ends the configuration if the toolkit will not do, so nvcc is tried first.
function(kvstress_find_nvcc result)
  set(${result} OFF PARENT_SCOPE)
  if(NOT KVSTRESS_CUDA)
    return()
  endif()
  string(TOUPPER "${KVSTRESS_CUDA}" wish)
  find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc
               HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT CMAKE_CUDA_COMPILER)
    if(NOT wish STREQUAL "AUTO")
      message(FATAL_ERROR "KVSTRESS_CUDA is on, but there is no nvcc in CUDA_HOME or PATH")
    endif()
    return()
  endif()

  set(command ${CMAKE_CUDA_COMPILER} -std=c++20 -arch=sm_90)
  if(DEFINED ENV{CUDAHOSTCXX})
    list(APPEND command -ccbin $ENV{CUDAHOSTCXX})
  elseif(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND command -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  endif()
  if(NOT "${command}" STREQUAL "${KVSTRESS_WORKING_NVCC}")
    separate_arguments(flags UNIX_COMMAND "$ENV{CUDAFLAGS} ${CMAKE_CUDA_FLAGS}")
    set(probe ${CMAKE_CURRENT_BINARY_DIR}/nvcc_probe)
    file(WRITE ${probe}.cu [[
#include <cublas_v2.h>
#include <cuda_fp8.h>
#include <functional>
#include <memory>
#include <span>
static_assert(CUDART_VERSION >= 12000, "CUDA 12 or later is needed");
int main() {}
]])
    execute_process(COMMAND ${command} ${flags} ${probe}.cu -o ${probe}
                    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(NOT status EQUAL 0)
      string(SUBSTRING "${output}" 0 600 output)
      string(CONCAT reason "${CMAKE_CUDA_COMPILER} will not do. The CUDA back end needs toolkit 12 "
             "or later, cuBLAS's headers, and a host compiler that nvcc accepts (CUDAHOSTCXX names "
             "one). It ended with ${status}:\n${output}")
      if(NOT wish STREQUAL "AUTO")
        message(FATAL_ERROR "${reason}")
      endif()
      message(WARNING "Building for the CPU alone, as ${reason}")
      return()
    endif()
    set(KVSTRESS_WORKING_NVCC "${command}" CACHE INTERNAL "")
  endif()
  set(${result} ON PARENT_SCOPE)
endfunction()
