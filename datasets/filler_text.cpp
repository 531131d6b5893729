// Cuts a text into sentences as they are asked for, so that a large file needs no index.
#include <algorithm>
#include <array>
#include <cassert>

#include "common/digest.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/filler.h"

namespace kvstress {
namespace {

// Text without full stops, such as a list or code, still needs places for needles.
constexpr size_t kLongestSentenceBytes = 600;

constexpr std::array<std::string_view, 3> kUnspacedStops = {"。", "！", "？"};
constexpr std::array<std::string_view, 9> kClosers = {"\"", "'", ")", "]", "_",
                                                      "”",  "’", "»", "」"};
constexpr std::array<std::string_view, 13> kAbbreviations = {
    "Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Mt", "Capt", "Gen", "Rev", "No", "Fig", "vs"};

// The size of the one of `marks` that opens the text, or 0.
template <typename List>
size_t opening_mark(std::string_view text, const List& marks) {
  for (const std::string_view mark : marks) {
    if (text.starts_with(mark)) return mark.size();
  }
  return 0;
}

size_t past_closers(std::string_view text, size_t at) {
  while (const size_t size = opening_mark(text.substr(at), kClosers)) at += size;
  return at;
}

// Whether the word before the full stop at `stop` is a title or an initial.
bool is_abbreviation(std::string_view text, size_t stop) {
  constexpr size_t kLookBehind = 8;  // More than any of them takes.
  const size_t from = stop - std::min(stop, kLookBehind);
  std::string_view word = text.substr(from, stop - from);
  const size_t gap = word.find_last_of(" \n.(\"");
  if (gap != std::string_view::npos) word.remove_prefix(gap + 1);
  if (word.size() == 1 && is_ascii_upper(word[0])) return true;
  return holds(kAbbreviations, word);
}

// The first end of a sentence after `from`. `text` ends in a word.
size_t sentence_end(std::string_view text, size_t from) {
  const size_t begin = text.find_first_not_of(" \n", from);
  const size_t limit = std::min(text.size(), begin + kLongestSentenceBytes);
  for (size_t at = begin; at < limit; ++at) {
    if (text[at] == '\n') return at;
    if (const size_t size = opening_mark(text.substr(at), kUnspacedStops)) {
      return past_closers(text, at + size);
    }
    if (text[at] != '.' && text[at] != '!' && text[at] != '?') continue;
    const size_t end = past_closers(text, at + 1);
    if (end == text.size() || text[end] != ' ') continue;
    const bool runs_on = is_ascii_lower(text[end + 1]);
    if (!runs_on && !(text[at] == '.' && is_abbreviation(text, at))) return end;
  }
  if (limit == text.size()) return limit;
  const size_t space = text.substr(begin, limit + 1 - begin).rfind(' ');
  if (space != std::string_view::npos) return begin + space;
  return floor_character(text, limit);
}

class TextStream final : public SentenceStream {
 public:
  TextStream(std::string_view text, Rng rng)
      : text_(text), next_(sentence_end(text, floor_character(text, rng.below(text.size())))) {}

  std::string next() override {
    if (next_ == text_.size()) next_ = 0;
    const std::string_view separator = next_ == 0 ? "\n\n" : "";
    std::string sentence(text_.substr(next_, sentence_end(text_, next_) - next_));
    next_ += sentence.size();
    given_bytes_ += sentence.size();
    return sentence.insert(0, separator);
  }

  bool has_repeated() const override { return given_bytes_ > text_.size(); }

 private:
  std::string_view text_;
  size_t next_;
  size_t given_bytes_ = 0;
};

class TextFiller final : public Filler {
 public:
  explicit TextFiller(std::string text) : text_(std::move(text)), digest_(sha256(text_)) {
    assert(!text_.empty() && text_.back() != ' ' && text_.back() != '\n');
  }

  std::unique_ptr<SentenceStream> stream(Rng rng) const override {
    return std::make_unique<TextStream>(text_, rng);
  }
  std::string digest() const override { return digest_; }

 private:
  std::string text_;
  std::string digest_;
};

}  // namespace

std::unique_ptr<Filler> make_text_filler(std::string text) {
  return std::make_unique<TextFiller>(std::move(text));
}

}  // namespace kvstress
