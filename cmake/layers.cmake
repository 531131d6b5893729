# kvstress_layer(<name> [HOT] [FOLDERS <folder>...] [LINKS <target>...])
#
# The static library kvstress_<name>, from every .cpp file under the folders (default: the current
# one). A new source file therefore needs no line here.
function(kvstress_layer name)
  cmake_parse_arguments(LAYER "HOT" "" "FOLDERS;LINKS" ${ARGN})
  if(NOT LAYER_FOLDERS)
    set(LAYER_FOLDERS .)
  endif()
  list(TRANSFORM LAYER_FOLDERS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(kvstress_${name} STATIC ${sources} ${PROJECT_SOURCE_DIR}/cmake/empty.cpp)
  target_include_directories(kvstress_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(kvstress_${name} PUBLIC ${LAYER_LINKS})
  if(LAYER_HOT)
    target_compile_options(kvstress_${name} PRIVATE $<$<CONFIG:Release>:-O3>)
  endif()
endfunction()
