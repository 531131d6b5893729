// Llama, and the families that differ from it only in biases, head norms and windows.
#include <fmt/core.h>

#include "engine/model/family.h"

namespace kvstress {
namespace {

constexpr int kDefaultWindow = 4096;

struct Fallbacks {
  std::optional<int> kv_heads;
  std::optional<int> head_dim;
};

void read_llama_style(const ConfigFile& file, ModelConfig& config, const Fallbacks& fallbacks) {
  read_shape(file, config,
             {.head_dim = file.has("head_dim") ? file.size("head_dim") : fallbacks.head_dim});
  config.kv_heads =
      read_kv_heads(file, "num_key_value_heads", fallbacks.kv_heads.value_or(config.query_heads),
                    config.query_heads);
  config.mlp_size = file.size("intermediate_size");
  config.norm = NormKind::kRms;
  config.norm_epsilon = static_cast<float>(file.positive("rms_norm_eps", 1e-6));
  config.activation = read_activation(file, "hidden_act", "silu");
  config.gated_mlp = true;
  config.rotary = read_rotary(file, config.head_dim, config.max_positions);
  config.has.tied_head = file.flag("tie_word_embeddings", false);
}

// Layers from `first_windowed` on get the window, unless layer_types says which do.
void read_windows(const ConfigFile& file, ModelConfig& config, bool enabled,
                  size_t first_windowed) {
  std::optional<int> window;
  if (enabled && !file.is_null("sliding_window")) {
    window = file.size("sliding_window", kDefaultWindow);
  }
  const std::vector<std::string> types = file.texts("layer_types");
  if (!types.empty() && types.size() != config.layers.size()) {
    file.refuse("layer_types",
                fmt::format("has {} entries for {} layers", types.size(), config.layers.size()));
  }
  for (size_t i = 0; i < config.layers.size(); ++i) {
    if (types.empty() ? i < first_windowed : types[i] == "full_attention") continue;
    if (!types.empty() && types[i] != "sliding_attention") {
      file.refuse("layer_types", fmt::format("has '{}', which is not implemented", types[i]));
    }
    if (!types.empty() && !window) {
      file.refuse("layer_types", "has 'sliding_attention', but no sliding window is in use");
    }
    config.layers[i].window = window;
  }
}

void read_qwen_windows(const ConfigFile& file, ModelConfig& config) {
  read_windows(file, config, file.flag("use_sliding_window", false),
               file.integer("max_window_layers", 28, 0, ConfigFile::kMaxSize));
}

void read_llama(const ConfigFile& file, ModelConfig& config) {
  read_llama_style(file, config, {});
  config.has.qkv_bias = config.has.attention_out_bias = file.flag("attention_bias", false);
  config.has.mlp_bias = file.flag("mlp_bias", false);
  if (file.size("sliding_window", config.max_positions) < config.max_positions) {
    file.refuse("sliding_window", "is not implemented for llama. A mistral model can have one.");
  }
}

void read_mistral(const ConfigFile& file, ModelConfig& config) {
  read_llama_style(file, config, {.kv_heads = 8});
  read_windows(file, config, true, 0);
}

void read_qwen2(const ConfigFile& file, ModelConfig& config) {
  read_llama_style(file, config, {.kv_heads = 32});
  read_qwen_windows(file, config);
  config.has.qkv_bias = true;
}

void read_qwen3(const ConfigFile& file, ModelConfig& config) {
  read_llama_style(file, config, {.kv_heads = 32, .head_dim = 128});
  read_qwen_windows(file, config);
  config.has.qkv_bias = config.has.attention_out_bias = file.flag("attention_bias", false);
  config.has.head_norms = true;
}

TensorNames llama_names(const ModelConfig& /*config*/) {
  return {.base = "model.",
          .token_embedding = "embed_tokens",
          .final_norm = "norm",
          .layers = "layers",
          .attention_norm = "input_layernorm",
          .query = "self_attn.q_proj",
          .key = "self_attn.k_proj",
          .value = "self_attn.v_proj",
          .query_norm = "self_attn.q_norm",
          .key_norm = "self_attn.k_norm",
          .attention_out = "self_attn.o_proj",
          .mlp_norm = "post_attention_layernorm",
          .mlp_gate = "mlp.gate_proj",
          .mlp_in = "mlp.up_proj",
          .mlp_out = "mlp.down_proj"};
}

}  // namespace

extern const Family kLlama = {"llama", "LlamaForCausalLM", 2048, read_llama, llama_names};
extern const Family kMistral = {"mistral", "MistralForCausalLM", 131072, read_mistral, llama_names};
extern const Family kQwen2 = {"qwen2", "Qwen2ForCausalLM", 32768, read_qwen2, llama_names};
extern const Family kQwen3 = {"qwen3", "Qwen3ForCausalLM", 32768, read_qwen3, llama_names};

}  // namespace kvstress
