// Metrics that look in the reply for a number, a class, a string or the letter of an option.
#include <cassert>

#include "common/lists.h"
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

// With what joins "I'd", "D-day" and "U.S.". Chinese puts no space around a letter, so only Latin
// letters count.
bool is_part_of_word(char32_t c) {
  constexpr char32_t kEndOfLatin = 0x250;
  return c == '\'' || c == U'’' || c == '-' || c == '.' ||
         (c < kEndOfLatin && is_word_character(c));
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return holds(words, ascii_lower(word));
}

class LetterReader {
 public:
  LetterReader(std::string_view reply, bool in_capitals)
      : reply_(reply), in_capitals_(in_capitals) {
    for (std::string_view word : runs_of(reply, is_part_of_word)) {
      word = word.substr(0, word.find_last_not_of("'-.") + 1);
      if (!word.empty()) words_.push_back(word.substr(word.find_first_not_of("'-.")));
    }
  }

  // Those that the reply declares as its answer, or opens with. Failing that, all that it names.
  std::string chosen() const {
    std::string named;
    for (size_t at = 0; at < words_.size(); ++at) {
      if (names_option(at) && is_declared(at)) return listed_from(at);
    }
    if (names_option(0)) return listed_from(0);
    for (size_t at = 0; at < words_.size(); ++at) {
      if (names_option(at)) named += words_[at];
    }
    return named;
  }

 private:
  // What stands between a word and the one before it. Past the last word, the rest.
  std::string_view gap_before(size_t at) const {
    return {at == 0 ? reply_.data() : words_[at - 1].data() + words_[at - 1].size(),
            at == words_.size() ? reply_.data() + reply_.size() : words_[at].data()};
  }

  bool names_option(size_t at) const {
    if (at >= words_.size() || !is_option_letter(words_[at])) return false;
    if (at > 0 && is_one_of(words_[at - 1], {"not", "isn't", "neither", "nor"})) return false;
    if (words_.size() == 1 || gap_before(at + 1).starts_with(')')) return true;
    if (is_ascii_upper(words_[at][0]) != in_capitals_) return false;
    const bool may_be_english = is_one_of(words_[at], {"a", "i"}) && at + 1 < words_.size() &&
                                gap_before(at + 1) == " " && !is_ascii_upper(words_[at + 1][0]);
    return !may_be_english || is_one_of(words_[at + 1], {"or", "and", "is", "because", "since",
                                                         "as", "according", "based", "seems"});
  }

  bool is_declared(size_t at) const {
    constexpr int kMostWordsBetween = 3;
    for (int between = 0; at-- > 0 && between <= kMostWordsBetween; ++between) {
      if (is_one_of(words_[at], {"answer", "answers", "boxed"})) return true;
      if (!is_one_of(words_[at], {"is", "are", "would", "must", "be", "option", "choice"})) break;
    }
    return false;
  }

  // The letter, and those of a hedge ("B or C") or of a list of the options ("A. red B. blue").
  std::string listed_from(size_t first) const {
    std::string letters(words_[first]);
    bool is_joined = true;
    for (size_t at = first + 1; at < words_.size() && gap_before(at).find("\n\n") == kNotFound;
         ++at) {
      if (names_option(at) && (is_joined || ascii_lower(letters + words_[at][0]) == "ab")) {
        letters += words_[at];
      } else if (!is_one_of(words_[at], {"or", "and", "maybe", "option"})) {
        is_joined = false;
      }
    }
    return letters;
  }

  std::string_view reply_;
  bool in_capitals_;
  std::vector<std::string_view> words_;
};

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
  return holds(named, gold) ? 1 / static_cast<double>(named.size()) : 0;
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

bool is_option_letter(std::string_view answer) {
  answer = trim(answer);
  return answer.size() == 1 && is_ascii_letter(answer[0]);
}

bool chooses_option(std::string_view reply, std::string_view letter,
                    std::span<const std::string> answers) {
  letter = trim(letter);
  std::string right;
  for (const std::string& answer : answers) {
    if (is_option_letter(answer)) right += ascii_lower(trim(answer));
  }
  const std::string chosen = ascii_lower(LetterReader(reply, is_ascii_upper(letter[0])).chosen());
  return chosen.find(ascii_lower(letter)) != kNotFound &&
         chosen.find_first_not_of(right) == kNotFound;
}

}  // namespace kvstress
