// What must hold of the tensors that a checkpoint lists, whatever its format.
#pragma once

#include <string_view>
#include <vector>

#include "engine/model/checkpoint/checkpoint.h"

namespace kvstress::fuzz {

// Each lies inside `file_bytes`, and reads as the elements that its offset and strides name.
void check_tensors(const std::vector<StoredTensor>& tensors, std::string_view file_bytes);

// Opens the folder's weights as its config.json describes them, and reads the first layer's.
void read_model(const std::filesystem::path& folder);

void append_little_endian(std::string& bytes, uint64_t value, size_t width);

}  // namespace kvstress::fuzz
