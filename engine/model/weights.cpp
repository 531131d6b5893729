// Takes a checkpoint's tensors, by a family's names, into the arrangement of ModelWeights.
#include "engine/model/weights.h"

#include <fmt/core.h>

#include <cassert>

#include "engine/model/checkpoint/checkpoint.h"
#include "engine/model/family.h"

namespace kvstress {
namespace {

struct LinearRows {
  const LinearWeights& linear;
  int first = 0;
  int count = linear.matrix.rows;
};

LinearWeights stack(const std::vector<LinearRows>& parts) {
  std::vector<RowRange> ranges;
  std::vector<float> bias;
  for (const auto& [linear, first, count] : parts) {
    ranges.push_back({linear.matrix, first, count});
    if (linear.bias.empty()) continue;
    bias.insert(bias.end(), linear.bias.begin() + first, linear.bias.begin() + first + count);
  }
  return {stack_rows(std::move(ranges)), std::move(bias)};
}

// From each KV head's queries, key and value in turn, to all queries, all keys and all values.
LinearWeights ungroup(const LinearWeights& qkv, const ModelConfig& config) {
  const int dim = config.head_dim;
  const int queries = config.query_heads / config.kv_heads * dim;
  std::vector<LinearRows> parts;
  for (const auto& [first, count] : {std::pair{0, queries}, {queries, dim}, {queries + dim, dim}}) {
    for (int head = 0; head < config.kv_heads; ++head) {
      parts.push_back({qkv, head * (queries + 2 * dim) + first, count});
    }
  }
  return stack(parts);
}

class Arranger {
 public:
  Arranger(const std::filesystem::path& folder, const ModelConfig& config, const TensorNames& names)
      : config_(config), names_(names), checkpoint_(folder, names.base), scope_(names.base) {}

  ModelWeights model() {
    const int hidden = config_.hidden_size;
    const int embedding = config_.embedding_size;
    ModelWeights weights{.files = checkpoint_.files()};
    take_embedding_and_head(weights);
    if (!config_.rotary) {
      weights.position_embedding = matrix(name(names_.position_embedding),
                                          config_.max_positions + config_.position_offset, hidden);
    }
    if (embedding != hidden) {
      weights.project_in = linear(names_.project_in, hidden, embedding, false);
      weights.project_out = linear(names_.project_out, embedding, hidden, false);
    }
    if (config_.has.final_norm) weights.final_norm = norm(names_.final_norm, hidden);
    for (size_t i = 0; i < config_.layers.size(); ++i) {
      scope_ = fmt::format("{}{}.{}.", names_.base, names_.layers, i);
      weights.layers.push_back(layer());
    }
    checkpoint_.refuse_leftovers();
    return weights;
  }

 private:
  // A tied pair may be stored under either name or both. Two that differ both count, as they do in
  // transformers.
  void take_embedding_and_head(ModelWeights& weights) {
    const auto take = [&](const std::string& tensor) {
      return matrix(tensor, config_.vocab_size, config_.embedding_size);
    };
    const std::string embedding = name(names_.token_embedding);
    const std::string head = fmt::format("{}.weight", names_.head);
    const bool tied = config_.has.tied_head;
    const bool under_head = tied && !checkpoint_.has(embedding) && checkpoint_.has(head);
    weights.token_embedding = take(under_head ? head : embedding);
    if (tied && !checkpoint_.has(head)) return;
    weights.head = take(head);
    if (tied && have_same_bytes(*weights.head, weights.token_embedding)) weights.head.reset();
  }

  LayerWeights layer() {
    const OptionalWeights& has = config_.has;
    const int hidden = config_.hidden_size;
    LayerWeights weights;
    weights.attention_norm = norm(names_.attention_norm, hidden);
    weights.qkv = qkv();
    if (has.head_norms) {
      weights.query_norm = norm(names_.query_norm, config_.head_dim);
      weights.key_norm = norm(names_.key_norm, config_.head_dim);
    }
    weights.attention_out = linear(names_.attention_out, hidden,
                                   config_.query_heads * config_.head_dim, has.attention_out_bias);
    if (has.mlp_norm) weights.mlp_norm = norm(names_.mlp_norm, hidden);
    weights.mlp_in = linear(names_.mlp_in, config_.mlp_size, hidden, has.mlp_bias);
    if (config_.gated_mlp) {
      const LinearWeights gate = linear(names_.mlp_gate, config_.mlp_size, hidden, has.mlp_bias);
      weights.mlp_in = stack({{gate}, {weights.mlp_in}});
    }
    weights.mlp_out = linear(names_.mlp_out, hidden, config_.mlp_size, has.mlp_bias);
    return weights;
  }

  LinearWeights qkv() {
    const auto take = [&](std::string_view module, int heads) {
      return linear(module, heads * config_.head_dim, config_.hidden_size, config_.has.qkv_bias);
    };
    if (names_.qkv.empty()) {
      return stack({{take(names_.query, config_.query_heads)},
                    {take(names_.key, config_.kv_heads)},
                    {take(names_.value, config_.kv_heads)}});
    }
    LinearWeights fused = take(names_.qkv, config_.query_heads + 2 * config_.kv_heads);
    return names_.qkv_by_kv_head ? ungroup(fused, config_) : std::move(fused);
  }

  LinearWeights linear(std::string_view module, int outputs, int inputs, bool has_bias) {
    LinearWeights weights{names_.transposed ? transposed_matrix(name(module), outputs, inputs)
                                            : matrix(name(module), outputs, inputs)};
    if (has_bias) weights.bias = floats(name(module, "bias"), outputs);
    return weights;
  }

  NormWeights norm(std::string_view module, int size) {
    if (!config_.has.learned_norms) return {.scale = std::vector<float>(size, 1)};
    NormWeights weights{.scale = floats(name(module), size)};
    if (config_.norm == NormKind::kLayer) weights.bias = floats(name(module, "bias"), size);
    return weights;
  }

  MatrixSource matrix(const std::string& tensor, int rows, int columns) {
    return stored_matrix(checkpoint_.take(tensor, {rows, columns}));
  }

  MatrixSource transposed_matrix(const std::string& tensor, int rows, int columns) {
    StoredTensor stored = checkpoint_.take(tensor, {columns, rows});
    std::swap(stored.shape[0], stored.shape[1]);
    std::swap(stored.strides[0], stored.strides[1]);
    return stored_matrix(stored);
  }

  std::vector<float> floats(const std::string& tensor, int size) {
    return read_as_floats(stored_matrix(checkpoint_.take(tensor, {size})));
  }

  std::string name(std::string_view module, std::string_view part = "weight") const {
    return fmt::format("{}{}.{}", scope_, module, part);
  }

  const ModelConfig& config_;
  TensorNames names_;
  Checkpoint checkpoint_;
  std::string scope_;  // What stands before a module's name: the base, or the current layer.
};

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

ModelWeights open_model_weights(const std::filesystem::path& folder, const ModelConfig& config) {
  const Family* family = find_family(config.model_type);
  assert(family != nullptr);
  return Arranger(folder, config, family->tensor_names(config)).model();
}

int64_t weight_bytes(const ModelWeights& weights) {
  if (weights.load_borrowed) return weights.borrowed_bytes;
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
  if (config.borrowed) return config.borrowed->weight_bytes;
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
