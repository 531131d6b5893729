#include "engine/cache/attention_shape.h"

#include <algorithm>
#include <string_view>

namespace kvstress {
namespace {

// The models whose queries and keys llama.cpp's converter reorders.
bool gguf_interleaves(std::string_view model_type) {
  static constexpr std::string_view kTypes[] = {"arcee",
                                                "arctic",
                                                "baichuan",
                                                "bailing_moe",
                                                "bamba",
                                                "deci",
                                                "deepseek",
                                                "granite",
                                                "granitemoe",
                                                "granitemoehybrid",
                                                "granitemoeshared",
                                                "internlm2",
                                                "internlm3",
                                                "llama",
                                                "minicpm",
                                                "ministral3",
                                                "mistral",
                                                "mistral3",
                                                "mixtral",
                                                "nanbeige",
                                                "nemotron-nas",
                                                "olmo",
                                                "smollm3",
                                                "xverse"};
  return std::ranges::binary_search(kTypes, model_type);
}

}  // namespace

AttentionShape attention_shape(const ModelConfig& config, int layer, const RotaryTable* rotary) {
  return {
      .query_heads = config.query_heads,
      .kv_heads = config.kv_heads,
      .head_dim = config.head_dim,
      .score_scale = config.layers[layer].score_scale,
      .window = config.layers[layer].window,
      .rotary = rotary,
      .layer = layer,
      .layers = static_cast<int>(config.layers.size()),
      .in_hybrid = config.state_bytes() > 0,
      .gguf_interleaves = gguf_interleaves(config.model_type),
  };
}

}  // namespace kvstress
