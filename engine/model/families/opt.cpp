// OPT. The 350m model alone has its norms after the residual sums, and a narrower embedding.
#include "engine/model/family.h"

namespace kvstress {
namespace {

void read_opt(const ConfigFile& file, ModelConfig& config) {
  read_shape(file, config);
  config.embedding_size = file.size("word_embed_proj_dim", config.hidden_size);
  config.mlp_size = file.size("ffn_dim");
  config.norm = NormKind::kLayer;
  config.norm_epsilon = 1e-5F;
  config.activation = read_activation(file, "activation_function", "relu");
  config.position_offset = 2;
  const bool norm_first = file.flag("do_layer_norm_before", true);
  config.layout = norm_first ? BlockLayout::kPreNorm : BlockLayout::kPostNorm;
  const bool bias = file.flag("enable_bias", true);
  config.has = {.qkv_bias = bias,
                .attention_out_bias = bias,
                .mlp_bias = bias,
                .final_norm = norm_first && !file.flag("_remove_final_layer_norm", false),
                .learned_norms = file.flag("layer_norm_elementwise_affine", true),
                .tied_head = file.flag("tie_word_embeddings", true)};
}

TensorNames opt_names(const ModelConfig& /*config*/) {
  return {.base = "model.",
          .token_embedding = "decoder.embed_tokens",
          .position_embedding = "decoder.embed_positions",
          .project_in = "decoder.project_in",
          .project_out = "decoder.project_out",
          .final_norm = "decoder.final_layer_norm",
          .layers = "decoder.layers",
          .attention_norm = "self_attn_layer_norm",
          .query = "self_attn.q_proj",
          .key = "self_attn.k_proj",
          .value = "self_attn.v_proj",
          .attention_out = "self_attn.out_proj",
          .mlp_norm = "final_layer_norm",
          .mlp_in = "fc1",
          .mlp_out = "fc2"};
}

}  // namespace

extern const Family kOpt = {"opt", "OPTForCausalLM", 2048, read_opt, opt_names};

}  // namespace kvstress
