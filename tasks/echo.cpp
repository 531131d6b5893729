#include "tasks/echo.h"

#include <algorithm>

#include "common/text.h"
#include "common/unicode.h"
#include "tokenizer/pattern.h"

namespace kvstress {
namespace {

using Letters = std::u32string;
using LettersView = std::u32string_view;

constexpr size_t kNotFound = std::string::npos;
constexpr size_t kBlockLetters = 16;
// Of an echo that is cut short, beyond twice the answers: an honest reply may quote the needle's
// sentence and run on into the next.
constexpr size_t kLeastLetters = 64;
// On average over a reply. English has about four.
constexpr size_t kMostLettersPerToken = 6;

// Decoding may change white space, the spaces around punctuation, and letter case.
Letters letters_of(std::string_view text) {
  Letters letters;
  for (const char32_t c : code_points(text)) {
    if (is_word_character(c)) letters += to_lower(c);
  }
  return letters;
}

Letters reversed(LettersView letters) { return {letters.rbegin(), letters.rend()}; }

// How much of the prompt's start the reply repeats in order. It goes block by block, so as to step
// over a chat's turn markers and over characters that a tokenizer has changed.
size_t repeated_start(LettersView prompt, LettersView reply) {
  constexpr size_t kLongestMarker = 128;
  constexpr size_t kMostChanged = 2 * kBlockLetters;
  // Before the first block there may be padding, and a template's own system message.
  size_t at = reply.find(prompt.substr(0, kBlockLetters));
  if (at == kNotFound) return 0;
  size_t repeated = 0;
  for (size_t block = 0; block + kBlockLetters <= prompt.size() && block <= repeated + kMostChanged;
       block += kBlockLetters) {
    const size_t gap = reply.substr(at, kLongestMarker).find(prompt.substr(block, kBlockLetters));
    if (gap == kNotFound) continue;
    at += gap + kBlockLetters;
    repeated = block + kBlockLetters;
  }
  return repeated;
}

bool holds_in_order(LettersView reply, LettersView first, LettersView second) {
  const size_t at = reply.find(first);
  return at != kNotFound && reply.find(second, at + first.size()) != kNotFound;
}

}  // namespace

bool Echo::exceeds(int tokens) const { return letters > kMostLettersPerToken * tokens; }

std::optional<Echo> find_echo(std::string_view reply, const SampleText& sample,
                              const ReplyForm& form) {
  const Letters said = letters_of(outside_thoughts(reply, form));
  if (said.size() < kBlockLetters) return std::nullopt;
  const Letters context = letters_of(sample.context);
  // In the completion form, the answer prefix is all that is asked.
  const Letters asked =
      letters_of(trim(sample.question).empty() ? sample.answer_prefix : sample.question);
  const Letters prompt = context + asked;
  const size_t answers = letters_of(join(sample.answers, " ")).size();
  if (prompt.size() >= answers + kBlockLetters && holds_in_order(said, context, asked)) {
    const bool has_both = !context.empty() && !asked.empty();
    return Echo{prompt.size(), has_both ? Echo::Sign::kCertain : Echo::Sign::kLikely};
  }
  const auto echo_of = [&](LettersView part) {
    const bool has_answer = std::ranges::any_of(sample.answers, [&](const std::string& answer) {
      return part.find(letters_of(answer)) != kNotFound;
    });
    return Echo{part.size(), has_answer ? Echo::Sign::kLikely : Echo::Sign::kPossible};
  };
  const size_t least = 2 * answers + kLeastLetters;
  const size_t start = repeated_start(prompt, said);
  const bool is_nearly_all = start >= answers + kLeastLetters && start >= prompt.size() * 9 / 10;
  if (start >= least || is_nearly_all) return echo_of(LettersView(prompt).substr(0, start));
  // A model may well restate the question, so the end counts only where it reaches the context.
  // An answer prefix may stand in the needle too, so its last place is tried as well.
  size_t end = 0;
  for (const size_t question : {said.find(asked), said.rfind(asked)}) {
    if (asked.empty() || question == kNotFound) return std::nullopt;
    end = std::max(end, repeated_start(reversed(context), reversed(said.substr(0, question))));
  }
  if (end < least) return std::nullopt;
  return echo_of(LettersView(prompt).substr(context.size() - end));
}

bool is_error_message(std::string_view reply, const SampleText& sample) {
  constexpr size_t kOpeningBytes = 120;
  static const Pattern kOpening = regex_pattern(
      R"(\A(\{\s*["'](error|detail|object["']\s*:\s*["']error)["'])"
      R"(|[^\w\n]{0,4}((http )?[45]\d\d\W{1,3})?()"
      R"((?!terror)[a-z_.]{0,60}(error|exception)(\s*[:\]>(]| code| [45]\d\d))"
      R"(|(internal server|server|client|api|network|connection|cuda) error)"
      R"(|an? (unexpected |internal )?error (has )?occurred)"
      R"(|bad gateway|gateway time-?out|service (temporarily )?unavailable|too many requests)"
      R"(|rate limit (exceeded|reached)|request (failed|timed out)|cuda out of memory)"
      R"(|upstream (connect error|request timeout|error)|no healthy upstream)"
      R"(|traceback \(most recent call last\))))");
  const std::string opening =
      ascii_lower(replace_invalid_utf8(trim(reply).substr(0, kOpeningBytes)));
  const std::vector<Match> matches = kOpening(opening);
  if (matches.empty()) return false;
  const std::string asked = ascii_lower(sample.question + join(sample.answers, " "));
  return asked.find("error") == kNotFound && asked.find("exception") == kNotFound &&
         ascii_lower(sample.context + asked).find(opening.substr(0, matches[0].end)) == kNotFound;
}

}  // namespace kvstress
