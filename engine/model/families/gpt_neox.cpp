// GPT-NeoX and Pythia: parallel blocks, and heads of which only a part rotates.
#include "engine/model/family.h"

namespace kvstress {
namespace {

void read_neox(const ConfigFile& file, ModelConfig& config) {
  read_shape(file, config);
  config.mlp_size = file.size("intermediate_size");
  config.norm = NormKind::kLayer;
  config.norm_epsilon = static_cast<float>(file.positive("layer_norm_eps", 1e-5));
  config.activation = read_activation(file, "hidden_act", "gelu");
  config.layout =
      file.flag("use_parallel_residual", true) ? BlockLayout::kParallel : BlockLayout::kPreNorm;
  RotaryKeys keys{.default_share = 0.25};
  if (file.has("rotary_emb_base")) keys.theta = "rotary_emb_base";
  if (file.has("rotary_pct")) keys.share = "rotary_pct";
  config.rotary = read_rotary(file, config.head_dim, config.max_positions, keys);
  const bool bias = file.flag("attention_bias", true);
  config.has = {.qkv_bias = bias,
                .attention_out_bias = bias,
                .mlp_bias = true,
                .tied_head = file.flag("tie_word_embeddings", false)};
}

TensorNames gpt_neox_names(const ModelConfig& /*config*/) {
  return {.base = "gpt_neox.",
          .token_embedding = "embed_in",
          .final_norm = "final_layer_norm",
          .head = "embed_out",
          .layers = "layers",
          .attention_norm = "input_layernorm",
          .qkv = "attention.query_key_value",
          .attention_out = "attention.dense",
          .mlp_norm = "post_attention_layernorm",
          .mlp_in = "mlp.dense_h_to_4h",
          .mlp_out = "mlp.dense_4h_to_h",
          .qkv_by_kv_head = true};
}

}  // namespace

extern const Family kGptNeoX = {"gpt_neox", "GPTNeoXForCausalLM", 2048, read_neox, gpt_neox_names};

}  // namespace kvstress
