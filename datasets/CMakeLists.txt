find_package(CURL 7.68 REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
# Debian's CMake files for libzip name tools that its -dev package does not install.
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip)

kvstress_layer(datasets
               LINKS kvstress_common CURL::libcurl ZLIB::ZLIB PkgConfig::ZSTD PkgConfig::LIBZIP)
