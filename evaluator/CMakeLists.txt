find_package(Boost 1.74 REQUIRED COMPONENTS program_options)

kvstress_layer(statistics FOLDERS statistics gate LINKS kvstress_reports Boost::headers)
kvstress_layer(store FOLDERS store LINKS kvstress_statistics)
kvstress_layer(sweep FOLDERS sweep LINKS kvstress_engine)
kvstress_layer(evaluator FOLDERS run LINKS kvstress_store kvstress_sweep kvstress_tasks)
kvstress_layer(cli FOLDERS cli LINKS kvstress_evaluator Boost::program_options)

add_executable(kvstress cli/main.cpp)
target_link_libraries(kvstress PRIVATE kvstress_cli)
set_target_properties(kvstress PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
