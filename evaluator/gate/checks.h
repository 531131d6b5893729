// The single checks of a gate.
#pragma once

#include <map>
#include <vector>

#include "evaluator/gate/gate.h"

namespace kvstress {

// A run's records by cell and sample. Its cells are summarised afresh, so that every verdict rests
// on samples.jsonl alone.
class IndexedRun {
 public:
  using Samples = std::map<int, const SampleRecord*>;

  explicit IndexedRun(const StoredRun& run);

  const Report& report() const { return report_; }
  const Samples& samples(const Cell& cell) const { return samples_.at(cell.key); }

 private:
  Report report_;
  std::map<CellKey, Samples> samples_;
};

// `baseline` is null to compare with the run's own `full`. `limits.max_drop` is set.
Check check_drop(const IndexedRun& run, const Cell& cell, const IndexedRun* baseline,
                 const Limits& limits);
// The floor, the ceiling and the limits on memory, as far as they are set.
std::vector<Check> check_absolute_limits(const IndexedRun& run, const Cell& cell,
                                         const Limits& limits);

}  // namespace kvstress
