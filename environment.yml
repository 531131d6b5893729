# Everything that builds kvstress, for a machine on which you are not root. See docs/installing.md.
name: kvstress
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The build
  - binutils
  - cxx-compiler
  - cmake >=3.22
  - ninja
  - pkg-config
  # The libraries
  - fmt
  - icu
  - libboost-devel >=1.74
  - libcurl
  - libhwy
  - libsentencepiece
  - libzip
  - nlohmann_json >=3.10
  - oniguruma
  - openssl
  - zlib
  - zstd
  # Optional: Parquet and Arrow files
  - libparquet
  # Optional: the Python package
  - python >=3.10
  - numpy
  - pip
  - pyarrow
  - pybind11
  - scikit-build-core
