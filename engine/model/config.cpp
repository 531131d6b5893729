#include "engine/model/config.h"

#include <algorithm>
#include <array>

#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "engine/model/family.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxPositions = 1 << 30;
// With these, the bytes of the weights and of a cache fit in 64 bits. Llama 3.1 405B has a width of
// 16,384 and an MLP of 53,248.
constexpr int kMaxWidth = 1 << 17;
constexpr int kMaxMlpWidth = 1 << 19;

// Switches that no family here implements, with the value that leaves them off.
constexpr std::array<std::pair<std::string_view, bool>, 6> kUnimplementedFlags = {{
    {"add_cross_attention", false},
    {"alibi", false},
    {"apply_residual_connection_post_layernorm", false},
    {"is_causal", true},
    {"is_encoder_decoder", false},
    {"rope_interleaved", false},
}};

fs::path config_path(const fs::path& folder) {
  return is_file(folder) ? folder : folder / "config.json";
}

const Family& choose_family(const ConfigFile& file) {
  const std::string model_type = file.text("model_type");
  if (const Family* family = find_family(model_type)) return *family;
  std::vector<std::string> supported;
  for (const Family* family : all_families()) supported.emplace_back(family->model_type);
  file.refuse("model_type", fmt::format("'{}' is not supported. The supported ones are: {}",
                                        model_type, join(supported, ", ")));
}

void refuse_unimplemented(const ConfigFile& file, const Family& family) {
  if (file.has("quantization_config")) {
    file.refuse("quantization_config",
                "marks a quantised checkpoint, which is not supported. Use the model's bf16, f16 "
                "or f32 weights.");
  }
  if (file.has("dual_chunk_attention_config")) {
    file.refuse("dual_chunk_attention_config",
                "is not implemented. Remove it to run with plain attention, as transformers does.");
  }
  for (const auto& [key, off] : kUnimplementedFlags) {
    if (file.has(key) && file.flag(key, off) != off) {
      file.refuse(key, fmt::format("= {} is not implemented", !off));
    }
  }
  if (!file.has("auto_map")) return;
  for (const std::string& architecture : file.texts("architectures")) {
    if (architecture == family.architecture) continue;
    file.refuse("architectures",
                fmt::format("names {}, which is the repository's own code (auto_map). Only {} is "
                            "implemented.",
                            architecture, family.architecture));
  }
}

std::optional<int> stated_positions(const ConfigFile& file) {
  for (const std::string_view key : {"max_position_embeddings", "n_positions"}) {
    if (file.has(key)) return file.integer(key, {}, 1, kMaxPositions);
  }
  if (const Family* family = find_family(file.text("model_type", ""))) {
    return family->default_positions;
  }
  for (const std::string_view key : {"max_seq_len", "max_sequence_length", "seq_length", "n_ctx"}) {
    if (file.has(key)) return file.integer(key, {}, 1, kMaxPositions);
  }
  return std::nullopt;
}

std::vector<int> read_stop_ids(const ConfigFile& file, const fs::path& generation, int vocab_size) {
  std::vector<int> ids;
  if (has_file(generation)) ids = ConfigFile(generation).integers("eos_token_id");
  if (ids.empty()) ids = file.integers("eos_token_id");
  std::erase_if(ids, [&](int id) { return id < 0 || id >= vocab_size; });  // Never generated.
  return ids;
}

void check_widths(const ConfigFile& file, const ModelConfig& config) {
  const auto check = [&](std::string_view what, int width, int limit) {
    if (width > limit) file.refuse(what, fmt::format("is {}, above the limit of {}", width, limit));
  };
  check("the hidden size", std::max(config.hidden_size, config.embedding_size), kMaxWidth);
  check("the width of all heads together", config.query_heads * config.head_dim, kMaxWidth);
  check("the MLP's width", config.mlp_size, kMaxMlpWidth);
}

std::optional<NumberType> read_stated_type(const ConfigFile& file) {
  const std::string type = file.text("dtype", file.text("torch_dtype", ""));
  if (type.empty()) return std::nullopt;
  if (type == "bfloat16") return NumberType::kBf16;
  return type == "float16" ? NumberType::kF16 : NumberType::kF32;
}

}  // namespace

ModelConfig load_model_config(const fs::path& folder) {
  const fs::path path = config_path(folder);
  if (!has_file(path)) {
    const bool is_adapter = has_file(folder / "adapter_config.json");
    throw Error("{} has no config.json. {}", folder.string(),
                is_adapter ? "It holds an adapter: merge that into its base model first."
                           : "Name a model's folder, as transformers saves it.");
  }
  const ConfigFile file(path);
  const Family& family = choose_family(file);
  refuse_unimplemented(file, family);

  const std::optional<NumberType> stated_type = read_stated_type(file);
  ModelConfig config{.model_type = std::string(family.model_type),
                     .vocab_size = file.size("vocab_size"),
                     .max_positions = stated_positions(file).value(),
                     .stated_type = stated_type.value_or(NumberType::kF32),
                     .states_type = stated_type.has_value()};
  family.read_config(file, config);
  check_widths(file, config);
  if (config.rotary) config.max_positions = positions_after_scaling(file, config.max_positions);
  config.stop_ids =
      read_stop_ids(file, path.parent_path() / "generation_config.json", config.vocab_size);
  return config;
}

std::optional<int> load_max_positions(const fs::path& folder) {
  const fs::path path = config_path(folder);
  if (!has_file(path)) return std::nullopt;
  const ConfigFile whole(path);
  // Multimodal models keep their language model's settings apart.
  const ConfigFile file = whole.section("text_config").value_or(whole);
  const std::optional<int> stated = stated_positions(file);
  if (!stated) return std::nullopt;
  return positions_after_scaling(file, *stated);
}

}  // namespace kvstress
