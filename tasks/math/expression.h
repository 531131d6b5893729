// An answer in LaTeX, as a tree.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress::math {

// A longer or deeper answer is not read, and can only be the same text.
constexpr size_t kMaxAnswerBytes = 1000;
constexpr int kMaxAnswerDepth = 40;

struct Expression {
  enum Kind {
    kNumber,   // `text` has digits and at most one point. A part is the base that it is written in.
    kPercent,  // Of one kNumber.
    kSymbol,   // `text` is a letter, a word or a command, in lower case.
    kOperation,  // `text` is one of + - * / ^ !, a command such as \sin, or empty for `2x`.
    kRelation,  // Sides, with a character of `text` between each two: = < > l (≤) g (≥) or n (≠).
    kList,      // With no brackets around it.
    kBrackets,  // A tuple, an interval or a set. `text` is its two brackets.
    kUnion,
    kMatrix,  // Of rows, each a kList.
  };

  Kind kind = kNumber;
  std::string text;
  std::vector<Expression> parts;

  bool operator==(const Expression&) const = default;
};

// The words of an answer, without what does not change its meaning: spacing, the sizes of
// brackets, currency, degrees and a unit at its end. Each has one spelling. A `\text{...}` is one.
std::vector<std::string> words_of_latex(std::string_view latex);

// Of a calculation that cannot be read, its result. Nothing if that cannot be read either.
std::optional<Expression> parse_latex(std::string_view latex);

// The place of the brace that closes the one at `open`, or npos.
size_t closing_brace(std::string_view text, size_t open);

inline bool is_space(char32_t c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

// The end of the run of characters that belong, from `at` on.
inline size_t end_of_run(std::string_view text, size_t at, bool (*belongs)(char32_t)) {
  while (at < text.size() && belongs(text[at])) ++at;
  return at;
}

// Whether a word is in a list that has spaces between its words.
bool is_among(std::string_view word, std::string_view list);

}  // namespace kvstress::math
