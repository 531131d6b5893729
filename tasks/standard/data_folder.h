// Finds a split's files under `--data-dir`, as its publisher or the Hub lays them out.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "datasets/data_file.h"

namespace kvstress {

// Names are compared as lower-case words, whatever stands between those: "ARC-Easy" is "arc easy".
struct FolderLayout {
  std::vector<std::string> folders;  // What the task's subfolder may be called; its own name first.
  // Words in a path that mark another data set of the same download, such as ARC's "challenge".
  std::vector<std::string> foreign_words;
  // What may follow the split in a file's name, such as WinoGrande's "xl" in `train_xl.jsonl`.
  std::vector<std::string> suffixes;
};

struct SplitFiles {
  std::vector<DataFile> shards;
  std::optional<DataFile> labels;  // Where the publisher keeps them apart.
};

// All files in and below the task's folder, with zip archives opened. None if there is no folder.
std::vector<DataFile> files_in_folder(const std::filesystem::path& data_dir,
                                      const FolderLayout& layout);

// `split` is "train", "validation" or "test". Nothing if the task's folder holds no such split.
// Of several copies, a loose file wins over one in an archive, and JSON over other formats; a
// choice that this leaves open is an Error.
std::optional<SplitFiles> find_split(const std::filesystem::path& data_dir,
                                     const FolderLayout& layout, std::string_view split);
// The same, but a missing split is an Error that says what was looked for.
SplitFiles require_split(const std::filesystem::path& data_dir, const FolderLayout& layout,
                         std::string_view split);

// One file as a user names it, with the list of labels beside it if there is one.
SplitFiles split_in_file(const std::filesystem::path& typed);

// For reports: the first file, and how many more there are.
std::string describe(const SplitFiles& files);

}  // namespace kvstress
