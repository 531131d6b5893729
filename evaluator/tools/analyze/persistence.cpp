#include "evaluator/tools/analyze/persistence.h"

#include <algorithm>

namespace kvstress {
namespace {

uint8_t mark_of(PivotThreshold threshold, bool is_late) {
  return 1 << (2 * static_cast<int>(threshold) + int{is_late});
}

}  // namespace

void PivotTally::add(std::span<const float> attention) {
  const bool is_late = attention.size() > marks_.size();
  const size_t count = std::min(attention.size(), marks_.size());
  for (const PivotThreshold threshold : kPivotThresholds) {
    const size_t divisor =
        threshold == PivotThreshold::kPosition ? attention.size() : marks_.size();
    // The first query gives exactly 1, whatever a back end rounds that to.
    if (divisor == 1) continue;
    const float level = 1 / static_cast<float>(divisor);
    const uint8_t mark = mark_of(threshold, is_late);
    uint8_t* marks = marks_.data();
    for (size_t token = 0; token < count; ++token)
      marks[token] |= attention[token] > level ? mark : 0;
  }
}

PivotalSets PivotTally::sets(PivotThreshold threshold) const {
  PivotalSets sets;
  for (const uint8_t marks : marks_) {
    const bool early = (marks & mark_of(threshold, false)) != 0;
    const bool late = (marks & mark_of(threshold, true)) != 0;
    sets.early += int{early};
    sets.late += int{late};
    sets.both += int{early && late};
  }
  return sets;
}

}  // namespace kvstress
