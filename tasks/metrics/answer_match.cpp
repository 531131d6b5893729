#include <algorithm>
#include <cassert>

#include "common/lists.h"
#include "common/text.h"
#include "tasks/metrics/text_metrics.h"

namespace kvstress {
namespace {

// In lower case.
bool is_hex_digit(char c) { return is_ascii_digit(c) || (c >= 'a' && c <= 'f'); }

size_t uuid_bytes_at(std::string_view text, size_t at) {
  constexpr std::string_view kShape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  const size_t end = at + kShape.size();
  if (end > text.size()) return 0;
  if (at > 0 && is_ascii_letter_or_digit(text[at - 1])) return 0;
  if (end < text.size() && is_ascii_letter_or_digit(text[end])) return 0;
  const auto fits = [](char shape, char c) { return shape == '-' ? c == '-' : is_hex_digit(c); };
  return std::equal(kShape.begin(), kShape.end(), text.begin() + at, fits) ? kShape.size() : 0;
}

size_t number_bytes_at(std::string_view text, size_t at) {
  size_t end = at;
  while (end < text.size() && is_ascii_digit(text[end])) ++end;
  return end - at;
}

// Whether a number is followed as a list's marker is: by `.` or `)`, and then an item.
bool has_shape_of_marker(std::string_view text, std::string_view number) {
  const std::string_view rest = text.substr(number.data() + number.size() - text.data());
  if (rest.size() < 2 || (rest[0] != '.' && rest[0] != ')')) return false;
  return (rest[0] == ')' || !is_ascii_letter_or_digit(rest[1])) && !trim(rest.substr(1)).empty();
}

bool opens_line(std::string_view text, std::string_view number) {
  const std::string_view before = text.substr(0, number.data() - text.data());
  const size_t last = before.find_last_not_of(" \t*(");
  return last == std::string_view::npos || before[last] == '\n' || before[last] == ':';
}

// A list counts up from 1, wherever it stands. A lone `1.` needs the start of a line, and is
// repeated there in some Markdown.
void drop_list_markers(std::string_view text, std::string_view answer,
                       std::vector<std::string_view>& numbers) {
  std::vector<std::string_view> values;
  const auto is_marker = [&](std::string_view number, int count) {
    return number == std::to_string(count) && has_shape_of_marker(text, number);
  };
  const auto last_second = std::find_if(numbers.rbegin(), numbers.rend(),
                                        [&](auto number) { return is_marker(number, 2); });
  int items = 0;
  for (const std::string_view number : numbers) {
    const bool has_second = last_second != numbers.rend() && last_second->data() > number.data();
    const bool opens_list =
        (items == 0 && has_second) || (opens_line(text, number) && number.size() != answer.size());
    if (is_marker(number, 1) && opens_list) {
      items = 1;
    } else if (items > 0 && is_marker(number, items + 1)) {
      ++items;
    } else {
      values.push_back(number);
    }
  }
  numbers = std::move(values);
}

std::vector<std::string> in_lower_case(std::span<const std::string> answers) {
  return list_of(answers, [](const std::string& answer) { return ascii_lower(answer); });
}

}  // namespace

std::vector<std::string> find_candidates(std::string_view reply, AnswerForm form,
                                         std::string_view answer) {
  const std::string text = ascii_lower(reply);
  if (form == AnswerForm::kText || form == AnswerForm::kClosedText) {
    const size_t begin = std::min(text.find_first_not_of(" \n\"'`*["), text.size());
    size_t end = std::min(begin + answer.size(), text.size());
    const auto is_of_word = [](char c) { return is_ascii_letter_or_digit(c) || c == '_'; };
    while (end < text.size() && is_of_word(text[end])) ++end;
    if (form == AnswerForm::kClosedText) {
      const size_t closing = std::min(text.find_first_of("]\"\n", end), text.size());
      if (std::ranges::any_of(text.substr(end, closing - end), is_of_word)) end = closing;
    }
    return {std::string(trim(std::string_view(text).substr(begin, end - begin)))};
  }
  const auto bytes_at = form == AnswerForm::kUuid ? uuid_bytes_at : number_bytes_at;
  std::vector<std::string_view> found;
  for (size_t at = 0; at < text.size();) {
    const size_t size = bytes_at(text, at);
    if (size > 0) found.push_back(std::string_view(text).substr(at, size));
    at += std::max<size_t>(size, 1);
  }
  drop_list_markers(text, answer, found);
  return {found.begin(), found.end()};
}

double exact_match(std::string_view reply, std::span<const std::string> answers, AnswerForm form) {
  assert(!answers.empty());
  const std::vector<std::string> given = find_candidates(reply, form, answers[0]);
  const std::vector<std::string> wanted = in_lower_case(answers);
  if (given.size() < wanted.size()) return 0;
  return std::is_permutation(wanted.begin(), wanted.end(), given.begin()) ? 1 : 0;
}

double share_contained(std::string_view reply, std::span<const std::string> answers) {
  assert(!answers.empty());
  const std::string text = ascii_lower(reply);
  double found = 0;
  for (const std::string& answer : in_lower_case(answers)) {
    if (text.find(answer) != std::string::npos) ++found;
  }
  return found / static_cast<double>(answers.size());
}

}  // namespace kvstress
