// What the one forward pass needs to know about a model, whatever its family.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/model_types.h"

namespace kvstress {

enum class BlockLayout {
  kPreNorm,   // x += attention(norm(x)); x += mlp(norm(x))
  kPostNorm,  // x = norm(x + attention(x)); x = norm(x + mlp(x))
  kParallel,  // x += attention(norm(x)) + mlp(norm(x)), both from the layer's input
};

// Component i of a head pairs with i + frequencies.size(); the components after them stay.
struct RotaryConfig {
  std::vector<float> frequencies;  // With any scaling applied, rounded as transformers rounds.
  float attention_factor = 1;      // Multiplies the cosine and the sine.
};

struct LayerConfig {
  float score_scale = 1;      // Multiplies q·k. Usually 1/sqrt(head_dim).
  std::optional<int> window;  // Position i sees j only if i - j < window.
};

// Which of the optional weights a model has. The forward pass sees that in ModelWeights itself.
struct OptionalWeights {
  bool qkv_bias = false;
  bool attention_out_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;  // On each head's query and key.
  bool mlp_norm = true;     // Only a parallel block can do without.
  bool final_norm = true;
  bool learned_norms = true;  // Otherwise norms neither scale nor shift.
  bool tied_head = false;
};

// Of a model that transformers runs. Its ModelConfig has only the layers with attention, and of the
// rest only the sizes.
struct BorrowedConfig {
  NumberType compute_type = NumberType::kF32;
  int64_t weight_bytes = 0;            // As loaded, on the device that holds the caches.
  int64_t state_bytes = 0;             // What a hybrid's other layers keep for each sequence.
  std::optional<std::string> refusal;  // Why it can be sized, but not run.
};

struct ModelConfig {
  std::string model_type;
  int vocab_size = 0;
  int hidden_size = 0;
  int embedding_size = 0;  // Differs from hidden_size only where projections bridge the two.
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int mlp_size = 0;
  int max_positions = 0;
  NormKind norm = NormKind::kRms;
  float norm_epsilon = 0;
  Activation activation = Activation::kSilu;
  bool gated_mlp = false;
  BlockLayout layout = BlockLayout::kPreNorm;
  std::optional<RotaryConfig> rotary;  // Without it, positions are learned.
  int position_offset = 0;             // Position p reads row p + offset of the learned table.
  std::vector<LayerConfig> layers;
  std::vector<int> stop_ids;  // From generation_config.json, else config.json.
  OptionalWeights has;
  NumberType stated_type = NumberType::kF32;  // Good for estimates; each tensor has its own.
  bool states_type = false;                   // Otherwise the above is only presumed.
  std::optional<BorrowedConfig> borrowed;

  int64_t state_bytes() const { return borrowed ? borrowed->state_bytes : 0; }
};

// Reads a Hugging Face folder's config, or a config file by itself. Refuses by name whatever would
// change the mathematics and is not implemented.
ModelConfig load_model_config(const std::filesystem::path& folder);

// The model's positions, if its config states them, whatever the architecture.
std::optional<int> load_max_positions(const std::filesystem::path& folder);

}  // namespace kvstress
