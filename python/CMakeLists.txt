find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.10 CONFIG REQUIRED)
set(KVSTRESS_INTERPRETER ${Python_EXECUTABLE} PARENT_SCOPE)

# Not pybind11_add_module, whose link-time optimisation the program does not have.
Python_add_library(kvstress_python MODULE WITH_SOABI module.cpp)
file(GLOB bridge_sources CONFIGURE_DEPENDS bridge/*.cpp)
target_sources(kvstress_python PRIVATE ${bridge_sources})
set_target_properties(kvstress_python PROPERTIES UNITY_BUILD ON)
target_link_libraries(kvstress_python PRIVATE kvstress_cli pybind11::headers)
# Another extension in the process may hold other versions of the same templates.
target_link_options(kvstress_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
set(package ${CMAKE_CURRENT_BINARY_DIR}/kvstress)
set_target_properties(kvstress_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} CXX_VISIBILITY_PRESET hidden
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS kvstress_python DESTINATION kvstress COMPONENT python EXCLUDE_FROM_ALL)

# With PYTHONPATH=build/python, the package can be imported where it was built.
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kvstress
     kvstress/*.py kvstress/_torch/*.py kvstress/*.pyi kvstress/py.typed)
file(MAKE_DIRECTORY ${package}/_torch)
foreach(name IN LISTS package_files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kvstress/${name} ${package}/${name} SYMBOLIC)
endforeach()
