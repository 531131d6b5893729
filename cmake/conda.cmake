# A conda environment's compiler has its own C library, so it must get the environment's headers
# and libraries, and not the system's that CMake would find first.
if(DEFINED ENV{CONDA_PREFIX})
  set(conda_prefix "$ENV{CONDA_PREFIX}")
  cmake_path(IS_PREFIX conda_prefix "${CMAKE_CXX_COMPILER}" NORMALIZE is_conda_compiler)
  if(is_conda_compiler)
    list(PREPEND CMAKE_PREFIX_PATH "${conda_prefix}")
    set(CMAKE_IGNORE_PREFIX_PATH /usr /usr/local /)
  endif()
endif()
