// Text to token ids and back, from a Hugging Face model folder.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

class TracedText;

// Llama 2 and its kin put a space before the input. A continuation must not get one.
enum class TextPosition { kStart, kContinuation };
enum class SpecialTokens { kSkip, kKeep };

struct TokenPair {
  std::vector<int> context;
  std::vector<int> continuation;
};

// Copies share their tables, and any number of threads may use one.
class Tokenizer {
 public:
  // Reads tokenizer.json, else tokenizer.model, else vocab.json with merges.txt, and the small
  // config files beside them. Needs no weights and no supported architecture.
  explicit Tokenizer(const std::filesystem::path& folder);
  static bool exists_in(const std::filesystem::path& folder);

  // Text as data: nothing in it becomes a special token, and no BOS is added. It must be UTF-8.
  std::vector<int> encode(std::string_view text,
                          TextPosition position = TextPosition::kStart) const;
  // prefix_ids(), then the text as data: a whole input without a chat template.
  std::vector<int> encode_with_prefix(std::string_view text) const;

  // The same for a rendered template. Special tokens are matched in the template's own bytes, and
  // a prefix that it has printed is not added again.
  std::vector<int> encode(const TracedText& text, TextPosition position) const;
  std::vector<int> encode_with_prefix(const TracedText& text) const;

  // As lm-eval tokenises a log-likelihood request. White space that ends the context moves to the
  // continuation, whose ids are those of the joined text past the context's count. The context has
  // prefix_ids(); an empty one becomes conditioning_id(). A continuation that merges into the
  // context's last token comes out empty.
  TokenPair encode_pair(const TracedText& context, std::string_view continuation) const;
  // lm-eval's "prefix token", which opens a perplexity window: BOS, or else EOS.
  int conditioning_id() const;

  // Invalid UTF-8 becomes U+FFFD, and an id outside the vocabulary gives nothing. kStart drops the
  // space that encoding put before the input.
  std::string decode(std::span<const int> ids, SpecialTokens special = SpecialTokens::kSkip,
                     TextPosition position = TextPosition::kContinuation) const;

  // What the tokenizer puts before an input: a BOS, or nothing even though it has one (GPT-2).
  const std::vector<int>& prefix_ids() const;
  std::optional<int> bos_id() const;
  std::optional<int> eos_id() const;
  // eos_id() and those of generation_config.json (or else config.json), ascending.
  const std::vector<int>& eos_ids() const;
  bool is_special(int id) const;
  // The highest id plus one. A model may have more rows.
  int vocabulary_size() const;

  // "bos_token", "eos_token" and so on with their text, as templates see them.
  struct NamedToken {
    std::string name;
    std::string text;
  };
  const std::vector<NamedToken>& named_tokens() const;

  // SHA-256 of everything that affects ids.
  const std::string& digest() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

// Asks for each file that a Tokenizer or a PromptFormat would read. `fetch` downloads one, and says
// whether there is such a file. False if there is none at all.
bool fetch_tokenizer_files(const std::function<bool(std::string_view name)>& fetch);

}  // namespace kvstress
