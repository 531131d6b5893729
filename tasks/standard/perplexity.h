// The documents that `perplexity` reads: C4, or any text or records.
#pragma once

#include <optional>
#include <string>

#include "datasets/data_file.h"
#include "tasks/standard/item.h"
#include "tasks/task.h"

namespace kvstress {

struct CorpusSource {
  std::optional<std::string> file;  // Without it, C4's validation split.
  std::string column;               // Of records.
  int mebibytes = 0;                // Reading stops after this much text.
};

// The first file of C4's validation split under `--data-dir`.
DataFile first_c4_shard(const std::filesystem::path& data_dir);

}  // namespace kvstress
