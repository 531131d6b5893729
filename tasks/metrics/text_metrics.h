// How close a reply is to a reference, from 0 to 1. Each follows the scorer that published figures
// come from, oddities included. All text is valid UTF-8.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

using TextMetric = double (*)(std::string_view reply, std::string_view reference);

// SQuAD's: over words in lower case, without ASCII punctuation and without a, an and the.
double same_words(std::string_view reply, std::string_view reference);
double word_f1(std::string_view reply, std::string_view reference);

// Summary-level ROUGE-L (Lin 2004) as the Python package `rouge` has it: over distinct words.
double rouge_l(std::string_view reply, std::string_view reference);

// The ratio of Python's difflib.SequenceMatcher, over characters, with its heuristic for junk.
double difflib_ratio(std::string_view reply, std::string_view reference);

// LongBench's: difflib's ratio, to two decimals, for the first line that is no comment or fence.
double code_similarity(std::string_view reply, std::string_view reference);

// LongBench's: the share of the reply's runs of digits that are `number`, as text.
double share_of_numbers(std::string_view reply, std::string_view number);

// LongBench's: 1 over the number of classes that the reply names, if `gold` is among them.
double class_match(std::string_view reply, std::string_view gold,
                   std::span<const std::string> classes);

// RULER's: the share of the answers that occur in the reply, in any letter case.
double ruler_recall(std::string_view reply, std::span<const std::string> answers);

// Whether an answer is one letter, which almost any text contains.
bool is_option_letter(std::string_view answer);
// Ours: whether the reply chooses that letter, and none that is not among the answers.
bool chooses_option(std::string_view reply, std::string_view letter,
                    std::span<const std::string> answers);

// lm-eval's two filters for GSM8K: the number after the first `#### `, and the last number of all.
double marked_number_match(std::string_view reply, std::string_view solution);
double last_number_match(std::string_view reply, std::string_view solution);

template <typename Metric>
double best_over(std::span<const std::string> references, std::string_view reply, Metric metric) {
  double best = 0;
  for (const std::string& reference : references) best = std::max(best, metric(reply, reference));
  return best;
}

// The first line after any leading newlines.
std::string_view first_line_of(std::string_view reply);

// The longest runs of characters that belong, in order.
std::vector<std::string_view> runs_of(std::string_view text, bool (*belongs)(char32_t));
// Python's str.split().
std::vector<std::string_view> split_at_spaces(std::string_view text);

// Whether a reply gives the answers.

enum class AnswerForm {
  kUuid,         // 8-4-4-4-12 hexadecimal digits, with no letter or digit on either side.
  kWholeNumber,  // A run of digits.
  kText,         // The reply's opening, up to the end of the word in which the answer would end.
  kClosedText,   // The same, and any further words before a `]`, a `"` or the line's end.
};

// The parts of the reply that have the form, in order and in lower case. The numbers of a list, as
// in `1.` and `2)`, are none. One that stands alone may also be a value at a sentence's end, and is
// taken for that if it is as long as `answer`.
std::vector<std::string> find_candidates(std::string_view reply, AnswerForm form,
                                         std::string_view answer = {});

// 1 if the first k candidates are the k answers, in any order; otherwise 0. A model that lists
// every value it has seen therefore does not pass.
double exact_match(std::string_view reply, std::span<const std::string> answers, AnswerForm form);

// The probes' `contains`: the share of the answers that are substrings of the reply. Unlike
// ruler_recall(), it ignores only the case of ASCII, and keeps control characters.
double share_contained(std::string_view reply, std::span<const std::string> answers);

}  // namespace kvstress
