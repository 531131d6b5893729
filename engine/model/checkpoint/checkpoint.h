// Which files of a model's folder or repository hold its weights, and the tensors in them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/model_types.h"

namespace kvstress {

static_assert(std::endian::native == std::endian::little, "Checkpoints are read as they lie.");

// Read with pread. Mapped pages would count as resident beside the packed copy of the weights.
class WeightsFile {
 public:
  // Refuses a Git LFS pointer or a web page that stands in for the file.
  explicit WeightsFile(std::filesystem::path path);
  ~WeightsFile();
  WeightsFile(const WeightsFile&) = delete;
  WeightsFile& operator=(const WeightsFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  // These throw if the file ends too soon.
  void require(uint64_t offset, uint64_t bytes) const;
  void read(uint64_t offset, uint64_t bytes, void* out) const;
  std::string read(uint64_t offset, uint64_t bytes) const;

  [[noreturn]] void refuse_as_damaged(std::string_view cause) const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

constexpr size_t kMaxTensors = 100'000;  // In one file. The largest dense models have about 1,200.
constexpr size_t kMaxAxes = 16;

// Throws past kMaxTensors.
void check_tensor_count(const WeightsFile& file, size_t count);

struct StoredTensor {
  std::string name;
  std::shared_ptr<const WeightsFile> file;
  uint64_t offset = 0;  // Of the first element, in bytes.
  std::string type_name;
  std::optional<NumberType> type;  // None for a type that is not computed with.
  std::vector<uint64_t> shape;
  std::vector<uint64_t> strides;  // In elements.
};

// Both check that every tensor lies inside the file.
std::vector<StoredTensor> list_safetensors(const std::shared_ptr<const WeightsFile>& file);
std::vector<StoredTensor> list_torch_tensors(const std::shared_ptr<const WeightsFile>& file);

// Of dicts within dicts from torch.save, by their keys joined with dots. Other values are left out.
struct TorchTree {
  std::vector<StoredTensor> tensors;
  std::map<std::string, std::string> texts;
};
TorchTree read_torch_tree(const std::shared_ptr<const WeightsFile>& file);

// A little-endian number. `bytes` holds at most 8.
inline uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

// These stop at the largest number, which is beyond any file, instead of wrapping around.
inline uint64_t saturated_product(uint64_t a, uint64_t b) {
  return b != 0 && a > UINT64_MAX / b ? UINT64_MAX : a * b;
}
inline uint64_t saturated_sum(uint64_t a, uint64_t b) {
  return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

struct FileRange {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// Where the members of a zip archive lie, so that they can be read in place. libzip does not tell
// that. Refuses compressed members, which torch.save never writes.
std::map<std::string, FileRange> read_zip_directory(const WeightsFile& file);

// The tensor must have a number type, and be a matrix or a vector, which makes one row.
MatrixSource stored_matrix(const StoredTensor& tensor);

struct RowRange {
  MatrixSource source;
  int first = 0;
  int count = 0;
};

// One below the other. If their types differ, all are widened to f32.
MatrixSource stack_rows(std::vector<RowRange> ranges);

// All elements, row by row.
std::vector<float> read_as_floats(const MatrixSource& matrix);

bool have_same_bytes(const MatrixSource& a, const MatrixSource& b);

// The first of these that exists is the checkpoint.
inline constexpr std::array<std::string_view, 4> kCheckpointNames = {
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
    "pytorch_model.bin.index.json"};

inline bool is_shard_index(std::string_view name) { return name.ends_with(".index.json"); }

// The folder's single weights file, or its shards. Throws if one is missing.
std::vector<std::filesystem::path> checkpoint_files(const std::filesystem::path& folder);

// The files that an index lists: sorted, each once. A name that leaves the folder is refused.
std::vector<std::string> shard_names(const std::filesystem::path& index);

// Each layer's k_scale and v_scale, under the names that vLLM reads, or none if the checkpoint has
// none. A scale is 0 where there is not just one positive number for it.
std::vector<std::array<float, 2>> read_cache_scales(std::span<const std::filesystem::path> files,
                                                    int layers);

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
