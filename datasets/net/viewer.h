// Whole splits through the dataset viewer's /rows, which needs no Parquet reader.
#pragma once

#include <filesystem>
#include <string>

#include "datasets/splits.h"

namespace kvstress {

constexpr size_t kPageRows = 100;  // The viewer refuses more.

struct SplitRows {
  std::string lines;  // JSON Lines, one row each.
  std::string revision;
};

// Pages through the split. The pages are kept in `scratch`, so that a download that fails goes on
// from them the next time. The caller holds that folder's lock, and removes it afterwards.
SplitRows download_viewer_rows(const SplitSource& source, const std::filesystem::path& scratch,
                               const DownloadSettings& settings);

}  // namespace kvstress
