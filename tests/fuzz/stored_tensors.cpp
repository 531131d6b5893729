#include "tests/fuzz/stored_tensors.h"

#include "engine/model/weights.h"
#include "tests/fuzz/harness.h"

namespace kvstress::fuzz {
namespace {

constexpr uint64_t kMostElementsRead = 512;

void check_elements(const StoredTensor& tensor, std::string_view file_bytes) {
  const size_t width = bytes_of(*tensor.type);
  const MatrixSource matrix = stored_matrix(tensor);
  std::string read(width * matrix.rows * matrix.columns, '\0');
  matrix.read_rows(0, matrix.rows, reinterpret_cast<std::byte*>(read.data()));
  std::string expected;
  for (int row = 0; row < matrix.rows; ++row) {
    for (int column = 0; column < matrix.columns; ++column) {
      const uint64_t element = row * tensor.strides.front() + column * tensor.strides.back();
      expected += file_bytes.substr(tensor.offset + element * width, width);
    }
  }
  expect(read == expected, "a tensor reads as the elements that its strides name");
}

}  // namespace

void check_tensors(const std::vector<StoredTensor>& tensors, std::string_view file_bytes) {
  for (const StoredTensor& tensor : tensors) {
    expect(tensor.shape.size() == tensor.strides.size(), "every axis has a stride");
    uint64_t elements = 1;
    long double last = 0;
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      elements = saturated_product(elements, tensor.shape[axis]);
      last += static_cast<long double>(tensor.shape[axis] - 1) * tensor.strides[axis];
    }
    if (!tensor.type || elements == 0) continue;
    expect(tensor.offset + (last + 1) * bytes_of(*tensor.type) <= file_bytes.size(),
           "a tensor lies inside its file");
    const bool is_matrix = tensor.shape.size() == 1 || tensor.shape.size() == 2;
    if (is_matrix && elements <= kMostElementsRead) check_elements(tensor, file_bytes);
  }
}

void read_model(const std::filesystem::path& folder) {
  const ModelConfig config = load_model_config(folder);
  const ModelWeights weights = open_model_weights(folder, config);
  expect(weights.layers.size() == config.layers.size(), "the weights have the config's layers");
  const MatrixSource& qkv = weights.layers[0].qkv.matrix;
  expect(qkv.rows == (config.query_heads + 2 * config.kv_heads) * config.head_dim &&
             read_as_floats(qkv).size() == static_cast<size_t>(qkv.rows) * config.hidden_size,
         "the weights have the config's shape");
}

void append_little_endian(std::string& bytes, uint64_t value, size_t width) {
  bytes.append(reinterpret_cast<const char*>(&value), width);
}

}  // namespace kvstress::fuzz
