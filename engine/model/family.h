// A family is how its config reads and what its tensors are called. It computes nothing.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "engine/model/config.h"
#include "engine/model/config_file.h"

namespace kvstress {

// Modules, without ".weight" or ".bias". Those that a family never has stay empty.
struct TensorNames {
  std::string_view base;  // Stands before all but the head, or is left out by the checkpoint.
  std::string_view token_embedding;
  std::string_view position_embedding;
  std::string_view project_in;
  std::string_view project_out;
  std::string_view final_norm;
  std::string_view head = "lm_head";
  std::string_view layers;  // Followed by a layer's number, and then by one of the rest.

  std::string_view attention_norm;
  std::string_view qkv;  // One matrix, in place of the next three.
  std::string_view query;
  std::string_view key;
  std::string_view value;
  std::string_view query_norm;
  std::string_view key_norm;
  std::string_view attention_out;
  std::string_view mlp_norm;
  std::string_view mlp_gate;
  std::string_view mlp_in;
  std::string_view mlp_out;

  bool qkv_by_kv_head = false;  // For each KV head in turn: its queries, its key, its value.
  bool transposed = false;      // A layer's matrices are stored as [inputs][outputs].
};

struct Family {
  std::string_view model_type;
  std::string_view architecture;  // The class in transformers.
  int default_positions;
  // Fills in a config that so far has its model_type, vocab_size and max_positions.
  void (*read_config)(const ConfigFile& file, ModelConfig& config);
  TensorNames (*tensor_names)(const ModelConfig& config);
};

std::span<const Family* const> all_families();
// None if it is not implemented.
const Family* find_family(std::string_view model_type);

struct ShapeKeys {
  std::string_view hidden_size = "hidden_size";
  std::string_view heads = "num_attention_heads";
  std::string_view layers = "num_hidden_layers";
  std::optional<int> head_dim;  // By default the heads divide the hidden size among them.
};

// The sizes that all families state. It leaves as many KV heads as query heads, and layers with the
// usual scale and no window.
void read_shape(const ConfigFile& file, ModelConfig& config, const ShapeKeys& keys = {});
int read_kv_heads(const ConfigFile& file, std::string_view key, int fallback, int query_heads);
Activation read_activation(const ConfigFile& file, std::string_view key, std::string_view fallback);

// Rotary positions (Su et al. 2021, arXiv:2104.09864), as transformers 4 and 5 write them down.
// Where version 4 kept a family's settings. Version 5 has them all in rope_parameters.
struct RotaryKeys {
  std::string_view theta = "rope_theta";
  std::string_view share = "partial_rotary_factor";
  // How much of a head rotates by default. None if the family always rotates all of it.
  std::optional<double> default_share;
};

RotaryConfig read_rotary(const ConfigFile& file, int head_dim, int stated_positions,
                         const RotaryKeys& keys = {});

// Users switch YaRN on by adding it to a config whose stated positions stay the original ones. The
// model then has `factor` times as many.
int positions_after_scaling(const ConfigFile& file, int stated_positions);

}  // namespace kvstress
