# The CUDA back end's own source, compiled for the host against the shim, under AddressSanitizer.
# It needs neither nvcc nor a GPU.
if(NOT EXISTS /proc/self/maps)
  kvstress_skipped_test(cuda "AddressSanitizer, and so the emulated CUDA back end, needs /proc")
  return()
endif()

find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)

set(backend ${PROJECT_SOURCE_DIR}/kernels/cuda)
file(GLOB host_sources CONFIGURE_DEPENDS ${backend}/*.cpp shim/*.cpp)
list(REMOVE_ITEM host_sources ${backend}/cublas.cpp)
file(GLOB device_sources CONFIGURE_DEPENDS ${backend}/device/*.cu)
set_source_files_properties(${device_sources} PROPERTIES LANGUAGE CXX)

add_library(emulated_cuda STATIC ${host_sources} ${device_sources})
target_include_directories(emulated_cuda PUBLIC shim)
target_link_libraries(emulated_cuda PUBLIC kvstress_kernels Boost::context)
# A GPU faults on a misaligned load, which the host would let pass.
set(emulation_flags -O2 -g1 -fsanitize=address,alignment -fsanitize-undefined-trap-on-error
                    -Wno-unknown-pragmas)
target_compile_options(emulated_cuda PRIVATE ${emulation_flags})
target_link_options(emulated_cuda PUBLIC -fsanitize=address)

add_library(emulated_kernels_test OBJECT kernels_test.cpp)
target_link_libraries(emulated_kernels_test PUBLIC test_support kvstress_evaluator emulated_cuda)

add_executable(cuda_test backend_test.cpp analysis_test.cpp formats_test.cpp rolling_test.cpp
                         scoring_test.cpp)
target_link_libraries(cuda_test PRIVATE emulated_kernels_test)
kvstress_add_test(cuda cuda_test)

add_executable(cuda_counts_test counts_test.cpp engine_choice_test.cpp)
target_link_libraries(cuda_counts_test PRIVATE emulated_cuda test_support kvstress_evaluator)
kvstress_add_test(cuda_counts cuda_counts_test)

# kvstress_expect_caught(<name> <kernel file> <sound text> <buggy text> <what the failure prints>)
function(kvstress_expect_caught name file sound buggy failure)
  kvstress_plant_bug(${name}.cpp ${backend}/device/${file} "${sound}" "${buggy}")
  add_executable(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_compile_options(${name} PRIVATE ${emulation_flags})
  target_link_libraries(${name} PRIVATE emulated_kernels_test)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${failure}")
endfunction()

kvstress_expect_caught(cuda_indexing_bug rows.cu "if (this_column() >= out.width) return"
                       "if (this_column() > out.width) return" "heap-buffer-overflow|FATAL ERROR: REQUIRE")
kvstress_expect_caught(cuda_missing_barrier split_attention.cu "__syncthreads();  // The keys are staged."
                       "" "FATAL ERROR: REQUIRE")
