#include "engine/model/weights.h"

namespace kvstress {
namespace {

int64_t bytes(const std::vector<float>& values) {
  return static_cast<int64_t>(values.size() * sizeof(float));
}
int64_t bytes(const MatrixSource& matrix) {
  return int64_t{matrix.rows} * matrix.columns * static_cast<int64_t>(bytes_of(matrix.type));
}
int64_t bytes(const LinearWeights& linear) { return bytes(linear.matrix) + bytes(linear.bias); }
int64_t bytes(const NormWeights& norm) { return bytes(norm.scale) + bytes(norm.bias); }

template <typename Weights>
int64_t bytes(const std::optional<Weights>& weights) {
  return weights ? bytes(*weights) : 0;
}

}  // namespace

int64_t weight_bytes(const ModelWeights& weights) {
  int64_t total = bytes(weights.token_embedding) + bytes(weights.position_embedding) +
                  bytes(weights.project_in) + bytes(weights.final_norm) +
                  bytes(weights.project_out) + bytes(weights.head);
  for (const LayerWeights& layer : weights.layers) {
    total += bytes(layer.attention_norm) + bytes(layer.qkv) + bytes(layer.query_norm) +
             bytes(layer.key_norm) + bytes(layer.attention_out) + bytes(layer.mlp_norm) +
             bytes(layer.mlp_in) + bytes(layer.mlp_out);
  }
  return total;
}

int64_t estimate_weight_bytes(const ModelConfig& config) {
  // All layers are of one size, and making them all would hold their vectors in memory.
  const auto with_layers = [&](size_t count) {
    ModelConfig shallow = config;
    shallow.layers.resize(count);
    return weight_bytes(random_model_weights(shallow, config.stated_type, 0));
  };
  const int64_t outside = with_layers(0);
  return outside + (with_layers(1) - outside) * std::ssize(config.layers);
}

}  // namespace kvstress
