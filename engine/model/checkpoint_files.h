// Which files of a model's folder or repository hold its weights.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

// The first of these that exists is the checkpoint.
inline constexpr std::array<std::string_view, 4> kCheckpointNames = {
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
    "pytorch_model.bin.index.json"};

inline bool is_shard_index(std::string_view name) { return name.ends_with(".index.json"); }

// The files that an index lists: sorted, each once. A name that leaves the folder is refused.
std::vector<std::string> shard_names(const std::filesystem::path& index);

// The folder's single weights file, or its shards. Throws if one is missing.
std::vector<std::filesystem::path> checkpoint_files(const std::filesystem::path& folder);

}  // namespace kvstress
