#include "engine/model/family.h"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "common/text.h"

namespace kvstress {

extern const Family kFalcon, kGpt2, kGptBigCode, kGptNeoX, kLlama, kMistral, kOpt, kQwen2, kQwen3;

namespace {

constexpr std::array kFamilies = {&kFalcon,  &kGpt2, &kGptBigCode, &kGptNeoX, &kLlama,
                                  &kMistral, &kOpt,  &kQwen2,      &kQwen3};

constexpr int kMaxLayers = 4096;
constexpr int kMaxHeads = 4096;
constexpr int kMaxHeadDim = 4096;

constexpr std::array<std::pair<std::string_view, Activation>, 7> kActivations = {{
    {"silu", Activation::kSilu},
    {"swish", Activation::kSilu},
    {"relu", Activation::kRelu},
    {"gelu", Activation::kGeluErf},
    {"gelu_new", Activation::kGeluTanh},
    {"gelu_fast", Activation::kGeluTanh},
    {"gelu_pytorch_tanh", Activation::kGeluTanh},
}};

}  // namespace

std::span<const Family* const> all_families() { return kFamilies; }

const Family* find_family(std::string_view model_type) {
  for (const Family* family : kFamilies) {
    if (family->model_type == ascii_lower(model_type)) return family;
  }
  return nullptr;
}

void read_shape(const ConfigFile& file, ModelConfig& config, const ShapeKeys& keys) {
  config.hidden_size = config.embedding_size = file.size(keys.hidden_size);
  config.query_heads = config.kv_heads = file.integer(keys.heads, {}, 1, kMaxHeads);
  if (!keys.head_dim && config.hidden_size % config.query_heads != 0) {
    file.refuse(keys.heads, fmt::format("({}) must divide {} ({})", config.query_heads,
                                        keys.hidden_size, config.hidden_size));
  }
  config.head_dim = keys.head_dim.value_or(config.hidden_size / config.query_heads);
  if (config.head_dim > kMaxHeadDim) {
    file.refuse("head_dim", fmt::format("({}) must be at most {}", config.head_dim, kMaxHeadDim));
  }
  config.layers.assign(file.integer(keys.layers, {}, 1, kMaxLayers),
                       {.score_scale = static_cast<float>(1 / std::sqrt(config.head_dim))});
}

int read_kv_heads(const ConfigFile& file, std::string_view key, int fallback, int query_heads) {
  const int kv_heads = file.is_null(key) ? query_heads : file.size(key, fallback);
  if (query_heads % kv_heads != 0) {
    file.refuse(key, fmt::format("({}) must divide the {} attention heads", kv_heads, query_heads));
  }
  return kv_heads;
}

Activation read_activation(const ConfigFile& file, std::string_view key,
                           std::string_view fallback) {
  const std::string wanted = ascii_lower(file.text(key, fallback));
  std::vector<std::string> supported;
  for (const auto& [name, activation] : kActivations) {
    if (name == wanted) return activation;
    supported.emplace_back(name);
  }
  file.refuse(key, fmt::format("'{}' is not implemented. The activations are: {}", wanted,
                               join(supported, ", ")));
}

}  // namespace kvstress
