// The steps before and after BPE, named as in tokenizer.json.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/unicode.h"
#include "tokenizer/pattern.h"
#include "tokenizer/traced_text.h"

namespace kvstress {

// Tokens that are matched whole, before any other step splits the text.

struct AddedToken {
  std::string content;
  int id = -1;
  bool special = false;
  bool normalized = false;  // Matched after the normaliser, not before.
  bool single_word = false;
  bool lstrip = false;
  bool rstrip = false;
};

class AddedTokenMatcher {
 public:
  AddedTokenMatcher() = default;
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  struct Segment {
    size_t begin;
    size_t end;
    const AddedToken* token;  // Null for the text between tokens.
  };
  // Leftmost, then longest. A special token counts only where all its bytes are the template's.
  std::vector<Segment> split(const TracedText& text) const;

 private:
  const AddedToken* longest_at(const TracedText& text, size_t begin) const;

  std::vector<AddedToken> tokens_;  // Sorted by content.
  std::array<bool, 256> is_first_byte_{};
};

// SentencePiece's stand-in for a space.
inline constexpr std::string_view kSpaceMark = "\u2581";

// Where a piece of text begins. No step may add a character at the seam of a continuation.
enum class Place { kInputStart, kSeam, kInside };

using Normalizer = std::function<TracedText(const TracedText& text, Place place)>;

Normalizer unicode_normalizer(NormalForm form);
Normalizer replace_normalizer(Pattern pattern, std::string content);

// Whether a prefix goes before all text that follows an added token too, or only before the input.
enum class PrependScheme { kAlways, kFirst, kNever };
Normalizer prepend_normalizer(std::string prefix, PrependScheme scheme);

// A pre-tokeniser hands each piece of its text, none empty, to the next step.
using PieceSink = std::function<void(std::string_view piece, Place place)>;
using PreTokenizer = std::function<void(std::string_view text, Place place, const PieceSink& next)>;

// What becomes of the matches.
enum class SplitBehavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert = false);
std::vector<PreTokenizer> byte_level_pre_tokenizers(bool add_prefix_space, bool use_regex);
std::vector<PreTokenizer> metaspace_pre_tokenizers(const std::string& mark, PrependScheme scheme,
                                                   bool split);

// Llama 2's tokenizers give BPE the whole text. Where no token has a space mark after another
// character, cutting before each run of marks changes no id, and lets the words be cached.
bool tokens_stay_within_words(const std::vector<std::string>& tokens);
PreTokenizer word_pre_tokenizer();

// Turns one token into the bytes that it stands for.
using Decoder = std::function<std::string(const std::string& token)>;

Decoder byte_level_decoder();
Decoder byte_fallback_decoder();  // <0x0A> is a line feed.
Decoder replace_decoder(Pattern pattern, std::string content);

}  // namespace kvstress
