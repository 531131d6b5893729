// The one way from samples to records: what is pending goes to a runner, and its answers are
// scored.
#pragma once

#include "evaluator/run/record_index.h"
#include "evaluator/runners/runner.h"

namespace kvstress {

// The samples of one set that lack a record in some cell.
class PendingSamples {
 public:
  // Takes the answers to one sample, with their scores.
  using Sink = std::function<void(std::span<Answer>)>;

  // All must outlive this.
  PendingSamples(const TaskSet& set, const PlannedSet& planned, const RecordIndex& done);

  const PlannedSet& planned() const { return planned_; }
  int size() const { return static_cast<int>(pending_.size()); }

  // Of all of them, from a few. The byte counts are those of the largest.
  Cost cost(Runner& runner) const;
  // With `first_alone`, the first shares its batch with no other.
  void answer(
      Runner& runner, const Sink& sink, const std::function<void()>& tick = [] {},
      bool first_alone = false) const;

 private:
  Job job(int index) const;

  const TaskSet& set_;
  const PlannedSet& planned_;
  const RecordIndex& done_;
  std::vector<int> pending_;
};

}  // namespace kvstress
