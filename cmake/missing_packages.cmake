# pip cannot install system libraries, and CMake's own error names only the first that is missing.
set(missing_headers "")
foreach(header boost/program_options.hpp curl/curl.h fmt/core.h hwy/highway.h nlohmann/json.hpp
               oniguruma.h openssl/evp.h sentencepiece_processor.h unicode/ucnv.h zip.h zlib.h
               zstd.h)
  unset(header_folder)
  find_path(header_folder ${header} NO_CACHE)
  if(NOT header_folder)
    list(APPEND missing_headers ${header})
  endif()
endforeach()
if(missing_headers)
  list(JOIN missing_headers ", " missing_headers)
  message(WARNING "These headers are not in the usual places: ${missing_headers}. If the build "
          "fails, run scripts/install-packages from kvstress's source (Debian, Ubuntu), or build "
          "in the conda environment of environment.yml, which needs no root.")
endif()
