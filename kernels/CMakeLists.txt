pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET libhwy)

kvstress_layer(kernels HOT LINKS kvstress_common PkgConfig::HIGHWAY)
