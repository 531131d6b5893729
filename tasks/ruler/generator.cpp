#include "tasks/ruler/generator.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/lists.h"
#include "common/text.h"
#include "tasks/imports/worded_set.h"

namespace kvstress {

RulerWording RulerFrame::in_form(RulerWording wording) const {
  if (!asks) return {.answer_prefix = std::move(wording.answer_prefix)};
  if (!format.is_chat()) wording.question += '\n';  // No template parts it from the reply.
  return wording;
}

SampleText RulerFrame::text(const RulerWording& wording, std::string_view example,
                            std::string_view body, std::vector<std::string> answers) const {
  RulerWording shown = in_form(wording);
  return {
      .context = fmt::format("{}{}{}{}\n\n", example, shown.instruction, asks ? "\n\n" : "", body),
      .question = std::move(shown.question),
      .answer_prefix = std::move(shown.answer_prefix),
      .answers = std::move(answers),
      .max_new_tokens = cap};
}

std::string RulerFrame::solved(const RulerWording& wording, std::string_view body,
                               std::span<const std::string> answers) const {
  return fmt::format("{}{}{} {}.\n\n", text(wording, "", body, {}).context,
                     asks ? wording.question + "\n" : "", wording.answer_prefix,
                     join(answers, ", "));
}

// Items are of like size, so a line through two measurements lands near the answer, and a few
// encodings of the prompt are enough at any length.
int count_fitting_items(const RulerFrame& frame, int least,
                        const std::function<SampleText(int count)>& text_with) {
  constexpr int kFirstStep = 16;
  const auto measure = [&](int count) {
    return tokens_taken(sample_of_text(text_with(count), frame.format));
  };
  const int least_tokens = measure(least);
  int fits = least;
  int too_many = Options::kNoLimit;
  for (int count = least + kFirstStep; fits + 1 < too_many;) {
    count = std::clamp(count, fits + 1, too_many - 1);
    const int tokens = measure(count);
    const int spare = frame.length - tokens;
    (spare < 0 ? too_many : fits) = count;
    if (spare >= 0 && spare <= frame.length / 200) break;
    const int64_t gained = std::max(tokens - least_tokens, count - least);
    count += static_cast<int>(int64_t{spare} * (count - least) / gained);
  }
  return fits;
}

std::string choice_with_default(Options& options, std::string_view key, std::string_view fallback,
                                const std::vector<std::string>& choices) {
  const std::string listed = join(choices, ", ");
  std::string chosen =
      ascii_lower(options.text(key, fallback, "one of " + listed).value_or(std::string(fallback)));
  if (!holds(choices, chosen)) {
    options.refuse(fmt::format("{} must be one of {}, not \"{}\"", key, listed, chosen));
  }
  return chosen;
}

std::string draw_letters(Rng& rng, char first, int size) {
  std::string letters;
  for (int i = 0; i < size; ++i) letters += static_cast<char>(rng.between(first, first + 25));
  return letters;
}

}  // namespace kvstress
