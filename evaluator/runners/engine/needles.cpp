#include "evaluator/runners/engine/needles.h"

#include <algorithm>
#include <cassert>

namespace kvstress {

std::vector<AskedNeedle> asked_needles(const Sample& sample) {
  std::vector<AskedNeedle> asked;
  for (const NeedlePlace& needle : sample.needles) {
    assert(sample.scripts.size() == 1);
    if (needle.turn == 0 && sample.scripts[0].history()) continue;
    const Span statement = needle.tokens;
    const Span answer = needle.answer_tokens;
    // A tokenizer may drop an answer's characters. Its sentence then stands for it.
    if (statement.end > statement.begin)
      asked.push_back({statement, answer.end > answer.begin ? answer : statement, needle.turn});
  }
  return asked;
}

std::optional<NeedleSurvival> survival_of(std::span<const AskedNeedle> needles,
                                          std::span<const NeedleHeld> held) {
  assert(needles.empty() || held.size() == needles.size());
  const auto share = [](int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  NeedleHeld sum;
  int64_t answer_entries = 0;
  int64_t statement_entries = 0;
  double weakest = 1;
  for (size_t index = 0; index < needles.size(); ++index) {
    if (held[index].heads == 0) continue;
    const auto entries = [&](Span span) { return held[index].heads * (span.end - span.begin); };
    answer_entries += entries(needles[index].answer);
    statement_entries += entries(needles[index].statement);
    sum.answer += held[index].answer;
    sum.statement += held[index].statement;
    sum.statement_at_end += held[index].statement_at_end;
    weakest = std::min(weakest, share(held[index].answer, entries(needles[index].answer)));
  }
  if (answer_entries == 0) return std::nullopt;
  return NeedleSurvival{.answer = share(sum.answer, answer_entries),
                        .weakest_answer = weakest,
                        .statement = share(sum.statement, statement_entries),
                        .statement_at_end = share(sum.statement_at_end, statement_entries)};
}

}  // namespace kvstress
