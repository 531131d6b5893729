// The survival of one cell's needles, and its failures sorted by that.
#pragma once

#include <map>

#include "records/run.h"

namespace kvstress {

class NeedleTally {
 public:
  // Passes over a record of a task that is no probe, or whose main metric is no share to be raised.
  void add(const SampleRecord& record, const TaskDescription& task);
  // Sets the cell's `survival` and `failures`, where it has them. `full` may be null.
  void summarise(const NeedleTally* full, Cell& cell) const;

 private:
  struct Row {
    double score = 0;
    std::optional<NeedleSurvival> survival;
  };

  std::map<int, Row> rows_;  // By sample, so that sums do not depend on the order of the records.
};

}  // namespace kvstress
