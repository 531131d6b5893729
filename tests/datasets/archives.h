// Compressed files for tests, made by the formats' own libraries.
#pragma once

#include <zip.h>
#include <zlib.h>
#include <zstd.h>

#include <map>
#include <string>

#include "common/files.h"
#include "tests/support/support.h"

namespace kvstress::test {

inline std::string gzipped(std::string_view text) {
  const TempDir dir;
  gzFile file = gzopen((dir.path() / "gz").c_str(), "wb");
  gzwrite(file, text.data(), static_cast<unsigned>(text.size()));
  gzclose(file);
  return read_file(dir.path() / "gz");
}

inline std::string zstd_compressed(std::string_view text) {
  std::string bytes(ZSTD_compressBound(text.size()), '\0');
  bytes.resize(ZSTD_compress(bytes.data(), bytes.size(), text.data(), text.size(), 1));
  return bytes;
}

inline std::string zipped(const std::map<std::string, std::string>& members) {
  const TempDir dir;
  zip_t* archive = zip_open((dir.path() / "zip").c_str(), ZIP_CREATE, nullptr);
  for (const auto& [name, text] : members) {
    zip_file_add(archive, name.c_str(), zip_source_buffer(archive, text.data(), text.size(), 0), 0);
  }
  zip_close(archive);
  return read_file(dir.path() / "zip");
}

}  // namespace kvstress::test
