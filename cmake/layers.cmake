# kvstress_folder_sources(<target> <folder>...)
#
# Adds every .cpp file under the folders, so a new source file needs no line here. The files of a
# folder are compiled as one, since most of a file's time goes into the headers that they all share.
# Their private names must therefore differ.
function(kvstress_folder_sources target)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  target_sources(${target} PRIVATE ${sources})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# kvstress_layer(<name> [HOT] [FOLDERS <folder>...] [LINKS <target>...])
#
# The static library kvstress_<name>, from the folders (default: the current one).
function(kvstress_layer name)
  cmake_parse_arguments(LAYER "HOT" "" "FOLDERS;LINKS" ${ARGN})
  if(NOT LAYER_FOLDERS)
    set(LAYER_FOLDERS ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  add_library(kvstress_${name} STATIC)
  kvstress_folder_sources(kvstress_${name} ${LAYER_FOLDERS})
  target_include_directories(kvstress_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(kvstress_${name} PUBLIC ${LAYER_LINKS})
  if(LAYER_HOT)
    target_compile_options(kvstress_${name} PRIVATE $<$<CONFIG:Release>:-O3>)
  endif()
endfunction()
