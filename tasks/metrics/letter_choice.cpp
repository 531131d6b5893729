// Which option of a multiple-choice question a reply chooses, where the answer is its letter.
#include "common/text.h"
#include "common/unicode.h"
#include "tasks/metrics/text_metrics.h"

namespace kvstress {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }

// With what joins "I'd", "D-day" and "U.S.". Chinese puts no space around a letter, so only Latin
// letters count.
bool is_part_of_word(char32_t c) {
  constexpr char32_t kEndOfLatin = 0x250;
  return c == '\'' || c == U'’' || c == '-' || c == '.' ||
         (c < kEndOfLatin && is_word_character(c));
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), ascii_lower(word)) != words.end();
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
    if (is_capital(words_[at][0]) != in_capitals_) return false;
    const bool may_be_english = is_one_of(words_[at], {"a", "i"}) && at + 1 < words_.size() &&
                                gap_before(at + 1) == " " && !is_capital(words_[at + 1][0]);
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
    for (size_t at = first + 1; at < words_.size() && gap_before(at).find("\n\n") == kNowhere;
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

bool is_option_letter(std::string_view answer) {
  answer = trim(answer);
  return answer.size() == 1 && (is_capital(answer[0]) || (answer[0] >= 'a' && answer[0] <= 'z'));
}

bool chooses_option(std::string_view reply, std::string_view letter,
                    std::span<const std::string> answers) {
  letter = trim(letter);
  std::string right;
  for (const std::string& answer : answers) {
    if (is_option_letter(answer)) right += ascii_lower(trim(answer));
  }
  const std::string chosen = ascii_lower(LetterReader(reply, is_capital(letter[0])).chosen());
  return chosen.find(ascii_lower(letter)) != kNowhere &&
         chosen.find_first_not_of(right) == kNowhere;
}

}  // namespace kvstress
