#include "tokenizer/settings.h"

#include <array>

#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/text.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxTemplateBytes = 1 << 20;
constexpr std::array kTokenNames = {"bos_token", "eos_token", "unk_token", "sep_token",
                                    "pad_token", "cls_token", "mask_token"};

struct JsonFile {
  std::string name;
  Json content;  // An object, which is empty if there is no such file.
};

JsonFile read_optional(const fs::path& path) {
  JsonFile file{path.string(), has_file(path) ? read_python_json_file(path) : Json::object()};
  if (!file.content.is_object()) throw Error("{}: expected a JSON object", file.name);
  return file;
}

std::string describe(const Json& value) { return dump_json(value).substr(0, 60); }

std::string optional_text(const JsonFile& file, std::string_view key) {
  const Json& value = member(file.content, key);
  return value.is_null() ? "" : within(file.name, [&] { return text_of(value, key); });
}

TokenizerFamily family_of(std::string_view name, std::string_view model_type) {
  if (name.ends_with("Fast")) name.remove_suffix(4);
  if (name == "opt" || (name == "GPT2Tokenizer" && model_type == "opt")) {
    return TokenizerFamily::kOpt;
  }
  if (name == "GPT2Tokenizer" || name == "gpt2" || name == "gpt_bigcode") {
    return TokenizerFamily::kGpt2;
  }
  if (name == "GPTNeoXTokenizer" || name == "gpt_neox") return TokenizerFamily::kNeoX;
  if (name == "Qwen2Tokenizer" || name == "qwen2" || name == "qwen3") {
    return TokenizerFamily::kQwen2;
  }
  if (name == "LlamaTokenizer" || name == "LLaMATokenizer" || name == "CodeLlamaTokenizer" ||
      name == "llama" || name == "mistral") {
    return TokenizerFamily::kLlama;
  }
  return TokenizerFamily::kOther;
}

// Empty where the family has no such token.
std::string_view default_token(TokenizerFamily family, std::string_view name) {
  if (name != "bos_token" && name != "eos_token" && name != "unk_token") return "";
  switch (family) {
    case TokenizerFamily::kOther:
      return "";
    case TokenizerFamily::kOpt:
      return "</s>";
    case TokenizerFamily::kLlama:
      return name == "bos_token" ? "<s>" : name == "eos_token" ? "</s>" : "<unk>";
    default:
      return family == TokenizerFamily::kQwen2 && name == "bos_token" ? "" : "<|endoftext|>";
  }
}

// A token is written as its text, or as an object with `content`.
std::string content_of(const Json& token, std::string_view what) {
  return text_of(token.is_object() ? member(token, "content") : token, what);
}

void read_special_tokens(const JsonFile& config, const JsonFile& map, TokenizerSettings& settings) {
  for (const char* name : kTokenNames) {
    const JsonFile& file = map.content.contains(name) ? map : config;
    if (!file.content.contains(name)) {
      const std::string_view text = default_token(settings.family, name);
      if (!text.empty()) settings.default_tokens.push_back({name, std::string(text)});
    } else if (const Json& token = member(file.content, name); !token.is_null()) {
      const std::string text = within(file.name, [&] { return content_of(token, name); });
      if (!text.empty()) settings.named_tokens.push_back({name, text});
    }
  }
  for (const JsonFile* file : {&config, &map}) {
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      const Json& tokens = member(file->content, key);
      for (auto token = tokens.begin(); token != tokens.end(); ++token) {
        const std::string text = within(file->name, [&] { return content_of(*token, key); });
        if (tokens.is_object()) settings.named_tokens.push_back({token.key(), text});
        settings.unnamed_special_tokens.push_back(text);
      }
    }
  }
}

void read_tokenizer_config(const Json& config, TokenizerSettings& settings) {
  const Json& added = member(config, "added_tokens_decoder");
  if (!added.is_null() && !added.is_object()) throw Error("added_tokens_decoder must be an object");
  for (auto entry = added.begin(); entry != added.end(); ++entry) {
    settings.added_tokens.push_back(added_token_of(*entry, token_id_of(entry.key(), "an id")));
  }
  const bool bos_by_default =
      settings.family == TokenizerFamily::kOpt || settings.family == TokenizerFamily::kLlama;
  settings.add_bos = flag_of(config, "add_bos_token", bos_by_default);
  settings.add_eos = flag_of(config, "add_eos_token", false);
  settings.legacy = flag_of(config, "legacy", false);
  if (!member(config, "add_prefix_space").is_null()) {
    settings.add_prefix_space = flag_of(config, "add_prefix_space", false);
  }
}

std::vector<int> read_eos_ids(const JsonFile& file) {
  std::vector<int> ids;
  // The library iterates over a number as over a list of one, and over null as over none.
  for (const Json& id : member(file.content, "eos_token_id")) {
    if (id.is_number_integer() && id.get<int64_t>() == -1) continue;  // Some files' "none".
    ids.push_back(within(file.name, [&] { return token_id_of(id, "eos_token_id"); }));
  }
  return ids;
}

std::optional<std::string> named_template(const Json& templates, const std::string& name) {
  if (!templates.is_structured()) return std::nullopt;
  if (templates.contains(name)) return text_of(member(templates, name), name);
  for (const Json& entry : templates) {
    if (member(entry, "name") == name) return text_of(member(entry, "template"), "template");
  }
  return std::nullopt;
}

std::string default_template(const Json& templates) {
  if (!templates.is_structured()) return text_of(templates, "chat_template");
  if (std::optional<std::string> text = named_template(templates, "default")) return *text;
  throw Error("chat_template has several templates, but none is named \"default\"");
}

// From the file of its own, or else as `pick` finds it in a config.
std::optional<TemplateSource> read_template(const fs::path& folder, std::string_view own_file,
                                            std::string (*pick)(const Json& templates)) {
  if (const fs::path path = folder / own_file; has_file(path)) {
    return TemplateSource{read_text_file(path, kMaxTemplateBytes), path.string()};
  }
  if (has_file(folder / kChatTemplateFile)) return std::nullopt;  // It outranks the configs.
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    const JsonFile file = read_optional(folder / name);
    const Json& templates = member(file.content, "chat_template");
    if (templates.is_null()) continue;
    std::string text = within(file.name, [&] { return pick(templates); });
    if (text.size() > kMaxTemplateBytes) {
      throw Error("{}: chat_template is larger than the limit of {}", file.name,
                  format_bytes(kMaxTemplateBytes));
    }
    if (!text.empty()) return TemplateSource{std::move(text), file.name + ", chat_template"};
  }
  return std::nullopt;
}

}  // namespace

const Json& member(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(std::string(key));
  return found == object.end() ? kNull : *found;
}

bool flag_of(const Json& object, std::string_view key, bool fallback) {
  const Json& value = member(object, key);
  if (value.is_null()) return fallback;
  if (!value.is_boolean()) throw Error("{} must be true or false, not {}", key, describe(value));
  return value.get<bool>();
}

std::string text_of(const Json& value, std::string_view what) {
  if (!value.is_string()) throw Error("{} must be a string, not {}", what, describe(value));
  return value.get<std::string>();
}

int token_id_of(const Json& value, std::string_view what) {
  double id = -1;
  if (value.is_number()) id = value.get<double>();
  if (value.is_string()) id = parse_real(value.get<std::string>()).value_or(-1);
  if (id < 0 || id > kMaxTokenId || id != static_cast<int>(id)) {
    throw Error("{} must be a whole number from 0 to {}, not {}", what, kMaxTokenId,
                describe(value));
  }
  return static_cast<int>(id);
}

AddedToken added_token_of(const Json& entry, int id) {
  const bool special = flag_of(entry, "special", false);
  return {.content = text_of(member(entry, "content"), "an added token's content"),
          .id = id,
          .special = special,
          .normalized = flag_of(entry, "normalized", !special),
          .single_word = flag_of(entry, "single_word", false),
          .lstrip = flag_of(entry, "lstrip", false),
          .rstrip = flag_of(entry, "rstrip", false)};
}

TokenizerSettings read_tokenizer_settings(const fs::path& folder) {
  const JsonFile config = read_optional(folder / "tokenizer_config.json");
  const JsonFile model = read_optional(folder / "config.json");
  TokenizerSettings settings;
  const std::string model_type = optional_text(model, "model_type");
  settings.family_name = optional_text(config, "tokenizer_class");
  if (settings.family_name.empty()) settings.family_name = optional_text(model, "tokenizer_class");
  if (settings.family_name.empty()) settings.family_name = model_type;
  settings.family = family_of(settings.family_name, model_type);
  within(config.name, [&] { read_tokenizer_config(config.content, settings); });

  // transformers reads the two older files only where the config does not list the added tokens.
  JsonFile map{"", Json::object()};
  if (!config.content.contains("added_tokens_decoder")) {
    map = read_optional(folder / "special_tokens_map.json");
    const JsonFile added = read_optional(folder / "added_tokens.json");
    for (auto entry = added.content.begin(); entry != added.content.end(); ++entry) {
      const int id = within(added.name, [&] { return token_id_of(*entry, entry.key()); });
      settings.added_tokens.push_back({.content = entry.key(), .id = id});
    }
  }
  read_special_tokens(config, map, settings);

  settings.eos_ids = read_eos_ids(read_optional(folder / "generation_config.json"));
  if (settings.eos_ids.empty()) settings.eos_ids = read_eos_ids(model);
  return settings;
}

std::optional<TemplateSource> read_chat_template(const fs::path& folder) {
  return read_template(folder, kChatTemplateFile, default_template);
}

std::optional<TemplateSource> read_tool_template(const fs::path& folder) {
  return read_template(folder, kToolTemplateFile, [](const Json& templates) {
    return named_template(templates, "tool_use").value_or("");
  });
}

}  // namespace kvstress
