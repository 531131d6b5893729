// Which files of a model's folder or repository hold its weights, and the tensors in them.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>
#include "engine/model/checkpoint/stored_tensor.h"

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

// A folder's tensors by name. Each is taken once, so that what is left over can be refused.
class Checkpoint {
 public:
  // Names match with or without `base` in front, since checkpoints come both ways.
  Checkpoint(std::filesystem::path folder, std::string_view base);

  const std::vector<std::filesystem::path>& files() const { return files_; }
  bool has(std::string_view name) const { return tensors_.contains(without_base(name)); }
  // Throws unless the tensor is there, with this shape and a type that can be computed with.
  StoredTensor take(std::string_view name, const std::vector<int>& shape);
  void refuse_leftovers() const;

 private:
  std::string without_base(std::string_view name) const;

  std::filesystem::path folder_;
  std::string base_;
  std::vector<std::filesystem::path> files_;
  std::map<std::string, StoredTensor> tensors_;
  uint64_t bytes_left_ = 0;  // That the tensors not yet taken may have.
};

}  // namespace kvstress
