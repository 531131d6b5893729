#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "common/digest.h"
#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "tokenizer/borrowed.h"
#include "tokenizer/pipeline.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// The pattern library counts offsets in an int, and a byte may grow to three.
constexpr size_t kMaxTextBytes = size_t{512} << 20;
// Matching one may start again at every byte of a text.
constexpr size_t kMaxAddedTokenBytes = 1024;

Pipeline read_pipeline(const fs::path& folder, const TokenizerSettings& settings) {
  if (has_file(folder / "tokenizer.json")) return read_tokenizer_json(folder / "tokenizer.json");
  if (!Tokenizer::exists_in(folder)) {
    throw Error(
        "{} holds no tokenizer: it needs tokenizer.json, tokenizer.model, or vocab.json with "
        "merges.txt",
        folder.string());
  }
  if (settings.add_eos) {
    throw Error("{}: add_eos_token, which would end every prompt with EOS, is not implemented",
                (folder / "tokenizer_config.json").string());
  }
  if (has_file(folder / "tokenizer.model")) {
    return read_sentencepiece(folder / "tokenizer.model", settings);
  }
  return read_vocab_and_merges(folder / "vocab.json", folder / "merges.txt", settings);
}

// Joins the tokens that the config files add, or call special, with those of the tokenizer's file.
class TokenTable {
 public:
  explicit TokenTable(Pipeline& pipeline)
      : tokens_(pipeline.tokens), added_(pipeline.added_tokens) {
    for (const AddedToken& token : std::exchange(added_, {})) add(token);
  }

  // The first statement about a token holds, except that any of them can make it special.
  void add(AddedToken token) {
    if (token.content.empty()) return;
    if (token.content.size() > kMaxAddedTokenBytes) {
      throw Error("the added token {} is longer than the limit of {} bytes", token.id,
                  kMaxAddedTokenBytes);
    }
    if (static_cast<size_t>(token.id) >= tokens_.size()) tokens_.resize(token.id + 1);
    const auto [entry, is_new] = index_of_.emplace(token.content, added_.size());
    if (!is_new) {
      AddedToken& earlier = added_[entry->second];
      if (earlier.id != token.id) {
        throw Error("the added token \"{}\" has two ids, {} and {}", token.content, earlier.id,
                    token.id);
      }
      earlier.special = earlier.special || token.special;
      return;
    }
    std::string& text = tokens_[token.id];
    if (!text.empty() && text != token.content) {
      throw Error("the added token \"{}\" has the id {}, which is that of \"{}\"", token.content,
                  token.id, text);
    }
    text = token.content;
    added_.push_back(std::move(token));
  }

  // Returns the token's id, if there is such a token.
  std::optional<int> make_special(const std::string& content) {
    if (content.empty()) return std::nullopt;
    const auto added = index_of_.find(content);
    const std::optional<int> id =
        added != index_of_.end() ? added_[added->second].id : find_in_vocabulary(content);
    if (id) add({.content = content, .id = *id, .special = true});
    return id;
  }

 private:
  // Few tokenizers need this, so its index is made at first use.
  std::optional<int> find_in_vocabulary(const std::string& content) {
    if (ids_.empty()) {
      for (size_t id = 0; id < tokens_.size(); ++id) ids_.try_emplace(tokens_[id], id);
    }
    const auto found = ids_.find(content);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  std::unordered_map<std::string, int> ids_;
  std::vector<std::string>& tokens_;
  std::vector<AddedToken>& added_;
  std::unordered_map<std::string, size_t> index_of_;  // In added_.
};

TokenRoles apply_settings(const TokenizerSettings& settings, Pipeline& pipeline) {
  TokenTable table(pipeline);
  for (const AddedToken& token : settings.added_tokens) table.add(token);
  for (const std::string& text : settings.unnamed_special_tokens) table.make_special(text);

  TokenRoles roles;
  const auto name = [&](const Tokenizer::NamedToken& token) {
    const std::optional<int> id = table.make_special(token.text);
    if (token.name == "bos_token") roles.bos_id = id;
    if (token.name == "eos_token") roles.eos_id = id;
    if (id) roles.named.push_back(token);
    return id.has_value();
  };
  for (const auto& token : settings.default_tokens) name(token);
  for (const auto& token : settings.named_tokens) {
    if (!name(token) && (token.name == "bos_token" || token.name == "eos_token")) {
      throw Error("the {} \"{}\" is not in the vocabulary", token.name, token.text);
    }
  }
  if (pipeline.prefix_is_bos) {
    if (!roles.bos_id) throw Error("add_bos_token applies, but there is no bos_token");
    pipeline.prefix_ids = {*roles.bos_id};
  }
  for (const int id : pipeline.prefix_ids) {
    if (static_cast<size_t>(id) >= pipeline.tokens.size()) {
      throw Error("the post_processor's id {} is not in the vocabulary", id);
    }
  }
  std::set<int> eos_ids(settings.eos_ids.begin(), settings.eos_ids.end());
  if (roles.eos_id) eos_ids.insert(*roles.eos_id);
  roles.eos_ids.assign(eos_ids.begin(), eos_ids.end());
  return roles;
}

std::string digest_of(const Pipeline& pipeline, const TokenRoles& roles) {
  std::string text;
  for (const std::string& token : pipeline.tokens) text.append(token).append(1, '\0');
  for (const AddedToken& token : pipeline.added_tokens) {
    text += fmt::format("added {} {} {} {} {} {}\n", token.id, token.special, token.normalized,
                        token.single_word, token.lstrip, token.rstrip);
  }
  for (const auto& token : roles.named) text += fmt::format("{} {}\n", token.name, token.text);
  for (const int id : pipeline.prefix_ids) text += fmt::format("prefix {}\n", id);
  for (const int id : roles.eos_ids) text += fmt::format("eos {}\n", id);
  return Digest().add(pipeline.description).add(text).finish();
}

}  // namespace

struct Tokenizer::Parts {
  Parts(Pipeline pipeline, TokenRoles found)
      : roles(std::move(found)), digest(digest_of(pipeline, roles)), encoder(std::move(pipeline)) {}
  explicit Parts(BorrowedTokenizer other)
      : roles(other.roles), digest(other.digest), borrowed(std::move(other)) {}

  TokenRoles roles;
  std::string digest;
  // One of these two.
  std::optional<Encoder> encoder;
  std::optional<BorrowedTokenizer> borrowed;
};

Tokenizer::Tokenizer(const fs::path& folder) {
  try {
    const TokenizerSettings settings = read_tokenizer_settings(folder);
    Pipeline pipeline = read_pipeline(folder, settings);
    TokenRoles roles = within("the tokenizer in " + folder.string(),
                              [&] { return apply_settings(settings, pipeline); });
    parts_ = std::make_shared<const Parts>(std::move(pipeline), std::move(roles));
  } catch (const Error& error) {
    // Without a vocabulary, transformers would make an empty tokenizer.
    if (tokenizer_fallback.open == nullptr ||
        !(exists_in(folder) || has_file(folder / "tokenizer_config.json")))
      throw;
    parts_ = std::make_shared<const Parts>(
        within(error.what(), [&] { return tokenizer_fallback.open(folder); }));
  }
}

bool Tokenizer::exists_in(const fs::path& folder) {
  return has_file(folder / "tokenizer.json") || has_file(folder / "tokenizer.model") ||
         (has_file(folder / "vocab.json") && has_file(folder / "merges.txt"));
}

std::vector<int> Tokenizer::encode(const TracedText& text, TextPosition position) const {
  if (text.size() > kMaxTextBytes) {
    throw Error("cannot tokenise more than {} of text at once", format_bytes(kMaxTextBytes));
  }
  if (const std::optional<size_t> bad = find_invalid_utf8(text.bytes())) {
    throw Error("cannot tokenise text that is not UTF-8: byte {} is 0x{:02X}", *bad,
                static_cast<unsigned char>(text.bytes()[*bad]));
  }
  if (parts_->borrowed) return parts_->borrowed->encode(text, position);
  return parts_->encoder->encode(
      text, position == TextPosition::kStart ? Place::kInputStart : Place::kSeam);
}

std::vector<int> Tokenizer::encode(std::string_view text, TextPosition position) const {
  return encode(TracedText(text, TextOrigin::kData), position);
}

std::vector<int> Tokenizer::encode_with_prefix(std::string_view text) const {
  return encode_with_prefix(TracedText(text, TextOrigin::kData));
}

std::vector<int> Tokenizer::encode_with_prefix(const TracedText& text) const {
  std::vector<int> ids = encode(text, TextPosition::kStart);
  const std::vector<int>& prefix = prefix_ids();
  const bool printed_by_template = !text.empty() && text.origin_at(0) == TextOrigin::kTemplate &&
                                   ids.size() >= prefix.size() &&
                                   std::equal(prefix.begin(), prefix.end(), ids.begin());
  if (!printed_by_template) ids.insert(ids.begin(), prefix.begin(), prefix.end());
  return ids;
}

TokenPair Tokenizer::encode_pair(const TracedText& context, std::string_view continuation) const {
  TracedText whole = context;
  whole.append(continuation, TextOrigin::kData);
  const size_t trimmed_size = start_of_trailing(context.bytes(), is_python_space);
  TokenPair pair{.context = encode_with_prefix(context.slice(0, trimmed_size))};
  if (context.empty() || pair.context.empty()) return {{conditioning_id()}, encode(whole.bytes())};
  const std::vector<int> ids = encode_with_prefix(whole);
  pair.continuation.assign(ids.begin() + std::min(ids.size(), pair.context.size()), ids.end());
  return pair;
}

int Tokenizer::conditioning_id() const {
  if (bos_id()) return *bos_id();
  if (eos_id()) return *eos_id();
  if (!eos_ids().empty()) return eos_ids().front();
  throw Error("the tokenizer has neither a bos_token nor an eos_token to open an empty context");
}

std::string Tokenizer::decode(std::span<const int> ids, SpecialTokens special,
                              TextPosition position) const {
  if (parts_->borrowed) return parts_->borrowed->decode(ids, special, position);
  const Pipeline& pipeline = parts_->encoder->pipeline();
  std::string bytes;
  for (const int id : ids) {
    if (id < 0 || id >= vocabulary_size()) continue;
    if (special == SpecialTokens::kSkip && is_special(id)) continue;
    std::string token = pipeline.tokens[id];
    for (const Decoder& decoder : pipeline.decoders) {
      token = decoder(token);
      check_growth(pipeline.tokens[id].size(), token.size());
    }
    bytes += token;
  }
  if (position == TextPosition::kStart && pipeline.strips_leading_space && bytes.starts_with(' ')) {
    bytes.erase(0, 1);
  }
  return replace_invalid_utf8(bytes);
}

const std::vector<int>& Tokenizer::prefix_ids() const {
  return parts_->borrowed ? parts_->borrowed->prefix_ids : parts_->encoder->pipeline().prefix_ids;
}

std::optional<int> Tokenizer::bos_id() const { return parts_->roles.bos_id; }
std::optional<int> Tokenizer::eos_id() const { return parts_->roles.eos_id; }
const std::vector<int>& Tokenizer::eos_ids() const { return parts_->roles.eos_ids; }
const std::string& Tokenizer::digest() const { return parts_->digest; }

bool Tokenizer::is_special(int id) const {
  if (!parts_->borrowed) return parts_->encoder->is_special(id);
  return id >= 0 && id < vocabulary_size() && parts_->borrowed->is_special[id];
}

int Tokenizer::vocabulary_size() const {
  return static_cast<int>(parts_->borrowed ? parts_->borrowed->is_special.size()
                                           : parts_->encoder->pipeline().tokens.size());
}

const std::vector<Tokenizer::NamedToken>& Tokenizer::named_tokens() const {
  return parts_->roles.named;
}

bool fetch_tokenizer_files(const std::function<bool(std::string_view name)>& fetch) {
  bool has_any = false;
  const auto fetch_any = [&](std::initializer_list<std::string_view> names) {
    const bool found = std::ranges::count_if(names, fetch) > 0;
    has_any |= found;
    return found;
  };
  fetch_any({"config.json", "generation_config.json"});
  if (!fetch_any({"tokenizer.json"})) fetch_any({"tokenizer.model", "vocab.json", "merges.txt"});
  fetch_any({"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"});
  // transformers saves a second template in a file of its own only beside the first.
  if (fetch_any({kChatTemplateFile})) fetch_any({kToolTemplateFile});
  fetch_any({"chat_template.json"});
  return has_any;
}

}  // namespace kvstress
