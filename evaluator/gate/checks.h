// The single checks of a gate.
#pragma once

#include <map>
#include <vector>

#include "evaluator/gate/gate.h"
#include "evaluator/statistics/estimates.h"

namespace kvstress {

// A run's records by cell and sample. Its cells are summarised afresh, so that every verdict rests
// on samples.jsonl alone.
class IndexedRun {
 public:
  using Samples = std::map<int, const SampleRecord*>;

  explicit IndexedRun(const StoredRun& run);

  const Report& report() const { return report_; }
  // As Report::find_cell, which looks at every cell.
  const Cell* find_cell(const CellKey& key) const;
  const Samples& samples(const Cell& cell) const { return samples_.at(cell.key); }

 private:
  Report report_;
  std::map<CellKey, size_t> cell_indices_;
  std::map<CellKey, Samples> samples_;
};

struct Pairing {
  std::vector<int> samples;
  std::vector<ScorePair> pairs;
  std::optional<std::string> obstacle;  // Why the two sides cannot be compared.
};

// The samples that both sides have. One that has the metric on neither side is left out.
Pairing pair_samples(const IndexedRun::Samples& own, const IndexedRun::Samples& reference,
                     const MetricDescription& metric);
std::vector<WeightedValue> reference_scores(std::span<const ScorePair> pairs);
// Why nothing passes against a `full` with this score, if that is so. `limits.max_drop` is set.
std::optional<std::string> why_full_shows_nothing(const TaskDescription& task,
                                                  const MetricDescription& metric, double score,
                                                  const Limits& limits);

// `baseline` is null to compare with the run's own `full`. `limits.max_drop` is set.
Check check_drop(const IndexedRun& run, const Cell& cell, const IndexedRun* baseline,
                 const Limits& limits);
// The floor, the ceiling and the limits on memory, as far as they are set.
std::vector<Check> check_absolute_limits(const IndexedRun& run, const Cell& cell,
                                         const Limits& limits);

}  // namespace kvstress
