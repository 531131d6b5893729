// A model as users name it: a folder, a GGUF file, or a Hugging Face `id` or `id@revision`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "datasets/hub.h"
#include "engine/model/config.h"
#include "engine/model/weights.h"
#include "tokenizer/chat.h"

namespace kvstress {

// What a GGUF file is called in the folder that is made for it.
constexpr std::string_view kGgufName = "kvstress-model.gguf";

// Each part is downloaded when it is first asked for, so the cheap checks can come first.
class ModelSource {
 public:
  // A folder that exists outranks an id. Makes no request.
  explicit ModelSource(std::string_view spec);

  // Each gives the model's folder, once that part is in it.
  std::filesystem::path with_config();
  std::filesystem::path with_tokenizer();
  std::filesystem::path with_weights();
  std::filesystem::path with_code();  // The modules that config.json's auto_map leads to.

  bool is_local() const { return !repo_; }
  // For people: the id, or the folder's name.
  std::string name() const;
  // These two need a part to have been asked for.
  std::optional<std::string> commit() const;
  // Names the same files later: `id@commit`, or the pinned_path() of the folder.
  std::string pinned_spec() const;
  // Optional files, of the parts asked for so far, that an incomplete cache may be lacking.
  std::vector<std::string> presumed_absent() const;

 private:
  std::string spec_;
  std::filesystem::path folder_;  // Of a local model.
  std::optional<HubRepo> repo_;
};

// For the parts that have been asked for so far.
std::optional<std::string> incomplete_cache_warning(const ModelSource& source);

// As transformers' dtype="auto" finds it: what config.json states, or else what the checkpoint
// holds, which is then downloaded.
NumberType weights_type(ModelSource& source, const ModelConfig& config);

// The tokenizer and chat template alone, whatever the architecture.
PromptFormat open_prompt_format(ModelSource& source, ChatMode chat, bool thinking);

// The SHA-256 of a single file, as the Hub shows it; of shards, that of their digests in order.
std::string weights_digest(const ModelWeights& weights);
// Covers config.json and generation_config.json, however they are indented.
std::string config_digest(const std::filesystem::path& folder);

// One spelling of a path. A relative one stays so, and starts with a dot, which no id or name does.
std::filesystem::path pinned_path(const std::filesystem::path& path);

// A length against a model's positions, for work that has no task to check it.

// Throws if `tokens` do not fit, unless the model is rotary and `beyond_window` is set: the result
// is then a warning. `subject` names them, as in "length 4096".
std::optional<std::string> check_window(std::string_view subject, int64_t tokens,
                                        const ModelConfig& model, std::string_view model_name,
                                        bool beyond_window);

}  // namespace kvstress
