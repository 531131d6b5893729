// Falcon. 7B has one KV head and one norm a layer. The "new decoder architecture" of 40B has
// grouped heads, and a norm for each branch of the parallel block.
#include "engine/model/family.h"

namespace kvstress {
namespace {

void read_falcon(const ConfigFile& file, ModelConfig& config) {
  read_shape(file, config, {.hidden_size = file.has("n_embed") ? "n_embed" : "hidden_size"});
  const bool is_new = file.flag("new_decoder_architecture", false);
  if (is_new) {
    config.kv_heads = read_kv_heads(file, "num_kv_heads", config.query_heads, config.query_heads);
  } else if (file.flag("multi_query", true)) {
    config.kv_heads = 1;  // Whatever num_kv_heads says.
  }
  config.mlp_size = file.size("ffn_hidden_size", 4 * config.hidden_size);
  config.norm = NormKind::kLayer;
  config.norm_epsilon = static_cast<float>(file.positive("layer_norm_epsilon", 1e-5));
  config.activation = read_activation(file, "activation", "gelu");
  config.rotary = read_rotary(file, config.head_dim, config.max_positions);

  const bool parallel = file.flag("parallel_attn", true);
  if (is_new && !parallel) {
    file.refuse("parallel_attn", "must be true with new_decoder_architecture");
  }
  const int most_norms = parallel && !is_new ? 1 : 2;
  const int norms = file.integer("num_ln_in_parallel_attn", most_norms, 1, most_norms);
  config.layout = parallel ? BlockLayout::kParallel : BlockLayout::kPreNorm;
  const bool bias = file.flag("bias", false);
  config.has = {.qkv_bias = bias,
                .attention_out_bias = bias,
                .mlp_bias = bias,
                .mlp_norm = !parallel || norms == 2,
                .tied_head = file.flag("tie_word_embeddings", true)};
}

TensorNames falcon_names(const ModelConfig& config) {
  const bool norm_per_branch = config.layout == BlockLayout::kParallel && config.has.mlp_norm;
  return {.base = "transformer.",
          .token_embedding = "word_embeddings",
          .final_norm = "ln_f",
          .layers = "h",
          .attention_norm = norm_per_branch ? "ln_attn" : "input_layernorm",
          .qkv = "self_attention.query_key_value",
          .attention_out = "self_attention.dense",
          .mlp_norm = norm_per_branch ? "ln_mlp" : "post_attention_layernorm",
          .mlp_in = "mlp.dense_h_to_4h",
          .mlp_out = "mlp.dense_4h_to_h",
          .qkv_by_kv_head = true};
}

}  // namespace

extern const Family kFalcon = {"falcon", "FalconForCausalLM", 2048, read_falcon, falcon_names};

}  // namespace kvstress
