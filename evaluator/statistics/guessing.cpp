#include "evaluator/statistics/guessing.h"

#include <algorithm>

#include "common/rng.h"
#include "common/text.h"

namespace kvstress {

void Guessing::add(const SampleRecord& record) {
  ++samples_;
  ++samples_by_choices_[record.loglikelihoods.size()];
  ++samples_by_answer_[Rng(0).derive(join(record.expected, "\n")).next()];
}

std::optional<double> Guessing::score() const {
  double at_random = 0;
  for (const auto& [choices, samples] : samples_by_choices_) {
    if (choices > 1) at_random += samples / static_cast<double>(choices);
  }
  int commonest = 0;
  for (const auto& [answer, samples] : samples_by_answer_) {
    if (samples > 1 && samples < samples_) commonest = std::max(commonest, samples);
  }
  const double right = std::max<double>(at_random, commonest);
  return right > 0 ? std::optional(right / samples_) : std::nullopt;
}

}  // namespace kvstress
