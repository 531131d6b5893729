pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET libhwy)

kvstress_layer(kernels HOT FOLDERS cpu formats host reference LINKS kvstress_common PkgConfig::HIGHWAY)
file(GLOB shared_sources CONFIGURE_DEPENDS *.cpp)
target_sources(kvstress_kernels PRIVATE ${shared_sources})
# Highway includes this file again for each SIMD target.
set_source_files_properties(cpu/simd_kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

include(${PROJECT_SOURCE_DIR}/cmake/find_nvcc.cmake)
kvstress_find_nvcc(builds_cuda)
if(NOT builds_cuda)
  kvstress_layer(cuda FOLDERS no_cuda LINKS kvstress_kernels)
  return()
endif()

# sm_80 code also runs on sm_86 and sm_89, and later chips compile sm_90's PTX for themselves.
set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "")
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
# CMake before 3.25.2 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
find_package(CUDAToolkit 12 REQUIRED)

# The runtime is linked statically and cuBLAS is loaded on demand, so the program needs neither.
kvstress_layer(cuda HOT FOLDERS cuda LINKS kvstress_kernels CUDA::cudart_static ${CMAKE_DL_LIBS})
file(GLOB device_sources CONFIGURE_DEPENDS cuda/device/*.cu)
target_sources(kvstress_cuda PRIVATE ${device_sources})
target_compile_definitions(kvstress_cuda PRIVATE KVSTRESS_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
# As on the host, multiply-adds are fused only by hand, so that a number type gives the same codes.
target_compile_options(kvstress_cuda PRIVATE
                       "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--fmad=false>")
if(KVSTRESS_WERROR)
  target_compile_options(kvstress_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()
set_target_properties(kvstress_cuda PROPERTIES CUDA_RUNTIME_LIBRARY None)
