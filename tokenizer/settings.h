// What the small config files beside a tokenizer say.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/json_fwd.h"
#include "tokenizer/steps.h"
#include "tokenizer/tokenizer.h"

namespace kvstress {

constexpr int kMaxTokenId = 2'000'000;

// transformers' tokenizer classes. They supply what vocab.json and tokenizer.model leave unsaid.
enum class TokenizerFamily { kOther, kGpt2, kOpt, kNeoX, kQwen2, kLlama };

struct TokenizerSettings {
  TokenizerFamily family = TokenizerFamily::kOther;
  std::string family_name;  // The tokenizer_class, or else the model_type.
  std::vector<AddedToken> added_tokens;
  std::vector<Tokenizer::NamedToken> named_tokens;    // As the files state them.
  std::vector<Tokenizer::NamedToken> default_tokens;  // The family's, for names that they omit.
  std::vector<std::string> unnamed_special_tokens;
  std::vector<int> eos_ids;
  // These four count only where there is no tokenizer.json.
  bool add_bos = false;
  bool add_eos = false;
  bool legacy = false;
  std::optional<bool> add_prefix_space;
};

TokenizerSettings read_tokenizer_settings(const std::filesystem::path& folder);

constexpr std::string_view kChatTemplateFile = "chat_template.jinja";
constexpr std::string_view kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

struct TemplateSource {
  std::string text;
  std::string name;  // For messages.
};
std::optional<TemplateSource> read_chat_template(const std::filesystem::path& folder);
// The one named `tool_use`, which transformers prefers for a conversation that has tools.
std::optional<TemplateSource> read_tool_template(const std::filesystem::path& folder);

// Null where the key is absent.
const Json& member(const Json& object, std::string_view key);
bool flag_of(const Json& object, std::string_view key, bool fallback);
std::string text_of(const Json& value, std::string_view what);
int token_id_of(const Json& value, std::string_view what);
AddedToken added_token_of(const Json& entry, int id);

}  // namespace kvstress
