// A folder's tensors by name. Each is taken once, so that what is left over can be refused.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/model/checkpoint/stored_tensor.h"

namespace kvstress {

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
