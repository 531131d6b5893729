// Finds a benchmark's file under `--data-dir` where its name follows no split, as RULER's and
// LongBench's do not.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "datasets/data_file.h"

namespace kvstress {

// From a file's path below the benchmark's folder, in lower case: how well it suits. The highest
// wins, and 0 rules it out.
using Suitability = std::function<int(const std::string& path)>;

struct WantedFile {
  std::vector<std::string> folders;  // What the benchmark's subfolder may be called.
  std::string example;               // A name that would suit, for messages.
  std::string key = "file";          // The task's key that names the file instead.
  Suitability suitability;
};

// Of copies in several formats, JSON wins. A choice that this leaves open is an Error.
std::optional<DataFile> find_wanted_file(const std::filesystem::path& data_dir,
                                         const WantedFile& wanted);
DataFile require_wanted_file(const std::filesystem::path& data_dir, const WantedFile& wanted);

// Whether `name` stands in the path with no letter or digit on either side.
bool path_names(std::string_view path, std::string_view name);

}  // namespace kvstress
