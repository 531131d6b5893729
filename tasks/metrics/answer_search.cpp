// Metrics that look for a number, a class or a string in the reply.

#include <cassert>
#include <optional>

#include "common/text.h"
#include "common/unicode.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr std::string_view kResultMark = "#### ";

// The optional minus and the `least` or more of `characters` that open the text; else nothing.
std::string_view signed_run(std::string_view text, std::string_view characters, size_t least) {
  const size_t sign = text.starts_with('-') ? 1 : 0;
  const size_t end = std::min(text.find_first_not_of(characters, sign), text.size());
  return text.substr(0, end - sign >= least ? end : 0);
}

std::string bare_number(std::string_view text) {
  std::string number(text);
  std::erase_if(number, [](char c) { return c == ',' || c == '$'; });
  if (number.ends_with('.')) number.pop_back();
  return number;
}

double is_result_of(std::string_view solution, std::string_view number) {
  const size_t mark = solution.rfind(kResultMark);
  if (mark != kNotFound) solution.remove_prefix(mark + kResultMark.size());
  return !number.empty() && bare_number(number) == bare_number(trim(solution)) ? 1 : 0;
}

}  // namespace

std::string_view first_line_of(std::string_view reply) {
  reply.remove_prefix(std::min(reply.find_first_not_of('\n'), reply.size()));
  return reply.substr(0, reply.find('\n'));
}

double share_of_numbers(std::string_view reply, std::string_view number) {
  const std::vector<std::string_view> numbers = runs_of(reply, is_decimal_digit);
  if (numbers.empty()) return 0;
  return static_cast<double>(std::count(numbers.begin(), numbers.end(), number)) /
         static_cast<double>(numbers.size());
}

double class_match(std::string_view reply, std::string_view gold,
                   std::span<const std::string> classes) {
  std::vector<std::string_view> named;
  for (const std::string& name : classes) {
    if (reply.find(name) != kNotFound) named.emplace_back(name);
  }
  // LongBench removes from the list while it walks it, and so passes over the entry after each
  // removal. Published scores include that.
  for (size_t i = 0; i < named.size(); ++i) {
    if (named[i] != gold && gold.find(named[i]) != kNotFound) {
      named.erase(std::find(named.begin(), named.end(), named[i]));
    }
  }
  const bool has_gold = std::find(named.begin(), named.end(), gold) != named.end();
  return has_gold ? 1 / static_cast<double>(named.size()) : 0;
}

double ruler_recall(std::string_view reply, std::span<const std::string> answers) {
  assert(!answers.empty());
  std::string text(reply);
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' '; }, '\n');
  text = to_lower(python::strip(text));
  double found = 0;
  for (const std::string& answer : answers) {
    if (text.find(to_lower(answer)) != kNotFound) ++found;
  }
  return found / static_cast<double>(answers.size());
}

double marked_number_match(std::string_view reply, std::string_view solution) {
  for (size_t at = reply.find(kResultMark); at != kNotFound; at = reply.find(kResultMark, at + 1)) {
    const auto number = signed_run(reply.substr(at + kResultMark.size()), "0123456789.,", 1);
    if (!number.empty()) return is_result_of(solution, number);
  }
  return 0;
}

double last_number_match(std::string_view reply, std::string_view solution) {
  std::string_view last;
  while (!reply.empty()) {
    std::string_view number = signed_run(reply, "0123456789.,$", 2);
    if (number.empty()) number = signed_run(reply, "0123456789", 1);
    if (!number.empty()) last = number;
    reply.remove_prefix(std::max<size_t>(number.size(), 1));
  }
  return is_result_of(solution, last);
}

}  // namespace kvstress
