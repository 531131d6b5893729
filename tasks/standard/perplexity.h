// Where `perplexity` finds C4 among local files, which `--filler c4` does in the same way.
#pragma once

#include <filesystem>

#include "datasets/data_file.h"

namespace kvstress {

// The first file of C4's validation split under `--data-dir`.
DataFile first_c4_shard(const std::filesystem::path& data_dir);

}  // namespace kvstress
