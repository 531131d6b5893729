find_package(CURL 7.68 REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
# Debian's CMake files for libzip name tools that its -dev package does not install.
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip)

# Only the programs that ask for it link this file; see cmake/arrow.cmake.
set_source_files_properties(read/with_arrow.cpp PROPERTIES HEADER_FILE_ONLY ON)

kvstress_layer(datasets LINKS kvstress_common
               CURL::libcurl ZLIB::ZLIB PkgConfig::ZSTD PkgConfig::LIBZIP)
