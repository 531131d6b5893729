// GPT-2, and GPT-BigCode (StarCoder), which is GPT-2 with multi-query attention.
#include "engine/model/family.h"

namespace kvstress {
namespace {

void read_gpt2_style(const ConfigFile& file, ModelConfig& config, std::string_view activation) {
  ShapeKeys keys;  // transformers takes the common names too, and prefers them.
  if (!file.has(keys.hidden_size)) keys.hidden_size = "n_embd";
  if (!file.has(keys.heads)) keys.heads = "n_head";
  if (!file.has(keys.layers)) keys.layers = "n_layer";
  read_shape(file, config, keys);
  config.mlp_size = file.size("n_inner", 4 * config.hidden_size);
  config.norm = NormKind::kLayer;
  config.norm_epsilon = static_cast<float>(file.positive("layer_norm_epsilon", 1e-5));
  config.activation = read_activation(file, "activation_function", activation);
  config.has = {.qkv_bias = true,
                .attention_out_bias = true,
                .mlp_bias = true,
                .tied_head = file.flag("tie_word_embeddings", true)};
  if (!file.flag("scale_attn_weights", true)) {
    for (LayerConfig& layer : config.layers) layer.score_scale = 1;
  }
}

void read_gpt2(const ConfigFile& file, ModelConfig& config) {
  read_gpt2_style(file, config, "gelu_new");
  if (!file.flag("scale_attn_by_inverse_layer_idx", false)) return;
  for (size_t i = 0; i < config.layers.size(); ++i) {
    config.layers[i].score_scale /= static_cast<float>(i + 1);
  }
}

void read_bigcode(const ConfigFile& file, ModelConfig& config) {
  read_gpt2_style(file, config, "gelu_pytorch_tanh");
  if (file.flag("multi_query", true)) config.kv_heads = 1;
}

constexpr TensorNames kNames = {.base = "transformer.",
                                .token_embedding = "wte",
                                .position_embedding = "wpe",
                                .final_norm = "ln_f",
                                .layers = "h",
                                .attention_norm = "ln_1",
                                .qkv = "attn.c_attn",
                                .attention_out = "attn.c_proj",
                                .mlp_norm = "ln_2",
                                .mlp_in = "mlp.c_fc",
                                .mlp_out = "mlp.c_proj"};

TensorNames gpt2_names(const ModelConfig& /*config*/) {
  TensorNames names = kNames;
  names.transposed = true;
  return names;
}

TensorNames bigcode_names(const ModelConfig& /*config*/) {
  TensorNames names = kNames;
  names.qkv_by_kv_head = true;
  return names;
}

}  // namespace

extern const Family kGpt2 = {"gpt2", "GPT2LMHeadModel", 1024, read_gpt2, gpt2_names};
extern const Family kGptBigCode = {"gpt_bigcode", "GPTBigCodeForCausalLM", 1024, read_bigcode,
                                   bigcode_names};

}  // namespace kvstress
