find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(OpenSSL REQUIRED)
pkg_check_modules(ICU REQUIRED IMPORTED_TARGET icu-uc>=60)

kvstress_layer(common LINKS fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
target_link_libraries(kvstress_common PRIVATE PkgConfig::ICU)

# Later versions leave fmt::format out of fmt/core.h unless asked. With earlier ones, that header
# compiles much faster than fmt/format.h.
if(fmt_VERSION VERSION_GREATER_EQUAL 11)
  target_compile_definitions(kvstress_common PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()
