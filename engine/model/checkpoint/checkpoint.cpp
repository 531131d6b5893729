#include "engine/model/checkpoint/checkpoint.h"

#include <algorithm>
#include <set>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "engine/model/config_file.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

bool stays_inside(const std::string& name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

constexpr size_t kMaxNamesListed = 5;
// PyTorch's tensors may share bytes, as tied layers do, or repeat one element without end.
constexpr uint64_t kMaxSharing = 16;

// Masks and tables that older versions of transformers saved, and that all versions recompute.
// The leading dot matters: c_attn.bias is a real weight.
constexpr std::array<std::string_view, 7> kBufferEndings = {
    ".attn.bias",           ".attention.bias",        ".masked_bias",          ".decoder.version",
    ".rotary_emb.inv_freq", ".rotary_emb.cos_cached", ".rotary_emb.sin_cached"};

bool is_buffer(const std::string& name) {
  const std::string dotted = "." + name;
  return std::ranges::any_of(kBufferEndings,
                             [&](std::string_view ending) { return dotted.ends_with(ending); });
}

std::string format_shape(const std::vector<uint64_t>& shape) {
  std::vector<std::string> sizes(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) sizes[axis] = std::to_string(shape[axis]);
  return "[" + join(sizes, ", ") + "]";
}

}  // namespace

std::vector<fs::path> checkpoint_files(const fs::path& folder) {
  for (const std::string_view name : kCheckpointNames) {
    const fs::path path = folder / name;
    if (!has_file(path)) continue;
    if (!is_shard_index(name)) return {path};
    std::vector<fs::path> shards;
    for (const std::string& shard : shard_names(path)) {
      shards.push_back(folder / shard);
      if (has_file(shards.back())) continue;
      throw Error("{} lists the shard {}, which is missing. Download it into that folder.",
                  path.string(), shard);
    }
    return shards;
  }
  throw Error(
      "{} holds no weights: expected {} or {}, or the .index.json of either. Other formats, such "
      "as GGUF, are not read.",
      folder.string(), kCheckpointNames[0], kCheckpointNames[2]);
}

std::vector<std::string> shard_names(const fs::path& index) {
  const ConfigFile file(index);
  const std::optional<ConfigFile> weight_map = file.section("weight_map");
  if (!weight_map) file.refuse("weight_map", "is missing or empty");
  std::set<std::string> names;
  for (const std::string& name : weight_map->all_texts()) {
    if (!stays_inside(name)) {
      file.refuse("weight_map", fmt::format("names '{}', which is outside the folder", name));
    }
    names.insert(name);
  }
  return {names.begin(), names.end()};
}

Checkpoint::Checkpoint(std::filesystem::path folder, std::string_view base)
    : folder_(std::move(folder)), base_(base), files_(checkpoint_files(folder_)) {
  for (const std::filesystem::path& path : files_) {
    const auto list = path.extension() == ".safetensors" ? list_safetensors : list_torch_tensors;
    const auto file = std::make_shared<const WeightsFile>(path);
    bytes_left_ += kMaxSharing * file->size();
    for (const StoredTensor& tensor : list(file)) {
      if (is_buffer(tensor.name)) continue;
      const auto [earlier, is_new] = tensors_.emplace(without_base(tensor.name), tensor);
      if (is_new) continue;
      throw Error("{}: tensor {} is there already, as {} in {}", path.string(), tensor.name,
                  earlier->second.name, earlier->second.file->path().filename().string());
    }
  }
}

StoredTensor Checkpoint::take(std::string_view name, const std::vector<int>& shape) {
  auto entry = tensors_.extract(without_base(name));
  if (!entry) {
    throw Error("{}: the checkpoint lacks the tensor {}, which config.json calls for",
                folder_.string(), name);
  }
  StoredTensor& tensor = entry.mapped();
  const std::string file = tensor.file->path().string();
  if (!tensor.type) {
    throw Error("{}: tensor {} has the type {}. Weights must be bf16, f16 or f32.", file,
                tensor.name, tensor.type_name);
  }
  if (const std::vector<uint64_t> expected(shape.begin(), shape.end()); tensor.shape != expected) {
    throw Error("{}: tensor {} has the shape {}, but config.json calls for {}", file, tensor.name,
                format_shape(tensor.shape), format_shape(expected));
  }
  uint64_t bytes = bytes_of(*tensor.type);
  for (const uint64_t size : tensor.shape) bytes = saturated_product(bytes, size);
  if (bytes > bytes_left_) {
    throw Error("{}: with {}, the tensors take more than the limit of {} times their files' size",
                file, tensor.name, kMaxSharing);
  }
  bytes_left_ -= bytes;
  return std::move(tensor);
}

void Checkpoint::refuse_leftovers() const {
  if (tensors_.empty()) return;
  std::vector<std::string> names;
  for (const auto& [key, tensor] : tensors_) {
    if (names.size() < kMaxNamesListed) names.push_back(tensor.name);
  }
  const size_t unlisted = tensors_.size() - names.size();
  throw Error("{}: the checkpoint has tensors for which config.json has no place: {}{}",
              folder_.string(), replace_invalid_utf8(join(names, ", ")),
              unlisted > 0 ? fmt::format(" and {} more", unlisted) : "");
}

std::string Checkpoint::without_base(std::string_view name) const {
  return std::string(name.starts_with(base_) ? name.substr(base_.size()) : name);
}

}  // namespace kvstress
