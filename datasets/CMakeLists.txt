find_package(CURL 7.68 REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
# Debian's CMake files for libzip name tools that its -dev package does not install.
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip)

# Debian packages no Apache Arrow, so it is optional. A prefix of its own keeps a conda environment's
# copies of fmt, OpenSSL and the rest out of the search for the other libraries.
option(KVSTRESS_ARROW "Read Parquet and Arrow files, if Apache Arrow is found" ON)
set(KVSTRESS_ARROW_PREFIX "" CACHE PATH "Where Apache Arrow is installed, if not with the system")
if(KVSTRESS_ARROW)
  find_path(ARROW_INCLUDE_DIR parquet/arrow/reader.h HINTS ${KVSTRESS_ARROW_PREFIX}/include)
  find_library(ARROW_LIBRARY arrow HINTS ${KVSTRESS_ARROW_PREFIX}/lib)
  find_library(PARQUET_LIBRARY parquet HINTS ${KVSTRESS_ARROW_PREFIX}/lib)
endif()

if(KVSTRESS_ARROW AND ARROW_INCLUDE_DIR AND ARROW_LIBRARY AND PARQUET_LIBRARY)
  message(STATUS "Parquet and Arrow files: read with ${ARROW_LIBRARY}")
  set_source_files_properties(read/without_arrow.cpp PROPERTIES HEADER_FILE_ONLY ON)
  set_source_files_properties(read/with_arrow.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                              COMPILE_OPTIONS "-idirafter;${ARROW_INCLUDE_DIR}")
  # conda's Arrow needs the newer libcurl, OpenSSL and libstdc++ that lie beside it, and at run time
  # these serve the whole program. The linker sees the system's older ones, so it must not insist.
  cmake_path(GET ARROW_LIBRARY PARENT_PATH arrow_folder)
  set(arrow_links -Wl,${PARQUET_LIBRARY},${ARROW_LIBRARY}
                  -Wl,-rpath,${arrow_folder},--allow-shlib-undefined)
  if(EXISTS ${arrow_folder}/libcurl.so)
    list(APPEND arrow_links -Wl,${arrow_folder}/libcurl.so)  # It has no symbol versions.
  endif()
elseif(KVSTRESS_ARROW AND KVSTRESS_ARROW_PREFIX)
  message(FATAL_ERROR "No Arrow and Parquet headers and libraries in ${KVSTRESS_ARROW_PREFIX}")
else()
  set_source_files_properties(read/with_arrow.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()

kvstress_layer(datasets LINKS kvstress_common ${arrow_links}
               CURL::libcurl ZLIB::ZLIB PkgConfig::ZSTD PkgConfig::LIBZIP)
