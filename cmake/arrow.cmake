# Debian packages no Apache Arrow, so it is optional. A prefix of its own keeps a conda environment's
# copies of fmt, OpenSSL and the rest out of the search for the other libraries.
option(KVSTRESS_ARROW "Read Parquet and Arrow files, if Apache Arrow is found" ON)
set(KVSTRESS_ARROW_PREFIX "" CACHE PATH "A prefix with Apache Arrow, or pyarrow's folder")

# kvstress_find_arrow(<prefix>)
#
# Defines kvstress_arrow if Arrow is found. A program that links it reads Parquet and Arrow files.
function(kvstress_find_arrow prefix)
  find_path(headers parquet/arrow/reader.h HINTS ${prefix}/include NO_CACHE)
  foreach(name arrow parquet)
    # pyarrow has its libraries only under their versioned names.
    file(GLOB in_wheel RELATIVE ${prefix}/ ${prefix}/lib${name}.so.*)
    find_library(${name}_library NAMES ${in_wheel} ${name} HINTS ${prefix} ${prefix}/lib NO_CACHE)
  endforeach()
  if(NOT headers OR NOT arrow_library OR NOT parquet_library)
    return()
  endif()
  message(STATUS "Parquet and Arrow files: read with ${arrow_library}")
  add_library(kvstress_arrow OBJECT ${PROJECT_SOURCE_DIR}/datasets/read/with_arrow.cpp)
  target_compile_options(kvstress_arrow PRIVATE "SHELL:-idirafter ${headers}")
  # conda's Arrow needs the newer libcurl, OpenSSL and libstdc++ that lie beside it, and at run time
  # these serve the whole program. The linker sees the system's older ones, so it must not insist.
  cmake_path(GET arrow_library PARENT_PATH folder)
  target_link_libraries(kvstress_arrow PUBLIC kvstress_datasets
    -Wl,${parquet_library},${arrow_library} -Wl,-rpath,${folder},--allow-shlib-undefined)
  if(EXISTS ${folder}/libcurl.so)
    target_link_libraries(kvstress_arrow PUBLIC -Wl,${folder}/libcurl.so)  # It has no symbol versions.
  endif()
endfunction()

if(KVSTRESS_ARROW)
  kvstress_find_arrow("${KVSTRESS_ARROW_PREFIX}")
  if(TARGET kvstress_arrow)
    target_link_libraries(kvstress PRIVATE kvstress_arrow)
  elseif(KVSTRESS_ARROW_PREFIX)
    message(FATAL_ERROR "No Arrow and Parquet headers and libraries in ${KVSTRESS_ARROW_PREFIX}")
  endif()
endif()
