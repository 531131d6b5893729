// Whether a reply gives the answers.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

enum class AnswerForm {
  kUuid,         // 8-4-4-4-12 hexadecimal digits, with no letter or digit on either side.
  kWholeNumber,  // A run of digits.
};

// The parts of the reply that have the form, in order and in lower case. The numbers of a list, as
// in `1.` and `2)`, are none. One that stands alone may also be a value at a sentence's end, and is
// taken for that if it is as long as `answer`.
std::vector<std::string> find_candidates(std::string_view reply, AnswerForm form,
                                         std::string_view answer = {});

// 1 if the first k candidates are the k answers, in any order; otherwise 0. A model that lists
// every value it has seen therefore does not pass.
double exact_match(std::string_view reply, std::span<const std::string> answers, AnswerForm form);

// RULER's recall: the share of the answers that are substrings of the reply, ignoring case.
double share_contained(std::string_view reply, std::span<const std::string> answers);

}  // namespace kvstress
