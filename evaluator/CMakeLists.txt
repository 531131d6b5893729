find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS program_options)

# A program adds a CUDA back end: the real one, its stand-in, or the tests' emulation.
kvstress_layer(evaluator FOLDERS settings plan runners run statistics gate tools
               LINKS kvstress_sweep kvstress_tasks kvstress_reports Boost::headers)
kvstress_layer(cli FOLDERS cli LINKS kvstress_evaluator kvstress_cuda Boost::program_options)

add_executable(kvstress cli/main.cpp)
target_link_libraries(kvstress PRIVATE kvstress_cli)
set_target_properties(kvstress PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The build id covers whatever can change a record. Reports, statistics and the command line only
# present records, so work on them does not keep a run from being resumed.
set(record_folders common tokenizer kernels engine datasets tasks evaluator/plan evaluator/runners
                   evaluator/run)
list(TRANSFORM record_folders PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM record_folders APPEND /*.cpp OUTPUT_VARIABLE source_patterns)
list(TRANSFORM record_folders APPEND /*.h OUTPUT_VARIABLE header_patterns)
list(APPEND source_patterns ${PROJECT_SOURCE_DIR}/kernels/*.cu ${PROJECT_SOURCE_DIR}/kernels/*.cuh
     ${PROJECT_SOURCE_DIR}/python/bridge/*.cpp ${PROJECT_SOURCE_DIR}/python/kvstress/_torch/*.py)
file(GLOB_RECURSE record_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${source_patterns} ${header_patterns})
list(APPEND record_sources cmake/compiler.cmake)
list(JOIN record_sources "\n" source_list)
file(CONFIGURE OUTPUT record_sources.txt CONTENT "${source_list}")
list(TRANSFORM record_sources PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(
  OUTPUT build_id.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DSOURCE_LIST=record_sources.txt
          "-DCOMPILER=${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_CXX_FLAGS}."
          -DVERSION=${PROJECT_VERSION} -DOUTPUT=build_id.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake
  DEPENDS ${record_sources} ${CMAKE_CURRENT_BINARY_DIR}/record_sources.txt
          ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake
  VERBATIM)
add_library(kvstress_build_id STATIC ${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
target_include_directories(kvstress_build_id PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kvstress_evaluator PUBLIC kvstress_build_id)
