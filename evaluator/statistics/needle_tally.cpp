#include "evaluator/statistics/needle_tally.h"

namespace kvstress {
namespace {

struct RunningMean {
  int n = 0;
  double sum = 0;

  void add(double value) {
    ++n;
    sum += value;
  }
  std::optional<double> value() const { return n > 0 ? std::optional(sum / n) : std::nullopt; }
};

int& count_for(NeedleFate fate, CellFailures& failures) {
  if (fate == NeedleFate::kEvicted) return failures.evicted;
  return fate == NeedleFate::kKept ? failures.kept : failures.partly_evicted;
}

}  // namespace

void NeedleTally::add(const SampleRecord& record, const TaskDescription& task) {
  const MetricDescription& metric = task.metrics[0];
  const RecordScore* score = record.find_score(metric.name);
  if (!task.is_probe || !metric.is_bounded() || !metric.higher_is_better || score == nullptr)
    return;
  rows_.emplace(record.sample, Row{score->value, record.needle_survival});
}

void NeedleTally::summarise(const NeedleTally* full, Cell& cell) const {
  if (rows_.empty()) return;
  CellFailures failures;
  RunningMean all;
  RunningMean right;
  RunningMean lost;
  for (const auto& [sample, row] : rows_) {
    const bool is_paired = full != nullptr && full->rows_.contains(sample);
    const bool is_lost = is_paired && full->rows_.at(sample).score > row.score;
    if (row.survival) {
      all.add(row.survival->answer);
      if (row.score == 1) right.add(row.survival->answer);
      if (is_lost) lost.add(row.survival->answer);
    }
    if (row.score == 1) continue;
    if (is_paired && !is_lost) {
      ++failures.also_uncompressed;
    } else {
      ++(is_lost && row.survival ? count_for(fate_of(*row.survival), failures) : failures.unknown);
    }
  }
  cell.failures = failures;
  if (all.n > 0) cell.survival = {all.n, *all.value(), right.value(), lost.value()};
}

}  // namespace kvstress
