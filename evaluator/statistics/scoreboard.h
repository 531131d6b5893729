// Each method's score on a task, or its weighted average over several, with who is best.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "evaluator/statistics/estimates.h"
#include "reports/views.h"

namespace kvstress {

class Scorekeeper {
 public:
  // The run must outlive this. Without records, or before it is whole, there are only the values.
  Scorekeeper(const StoredRun& run, bool with_records);

  // An interval of an average over thousands of fractions is slow, so it is asked for.
  enum class Intervals { kOfCells, kAlsoOfAverages };

  // `board` has its tasks, length and metric. The tasks of an average have their main metrics,
  // which are bounded.
  Scoreboard filled(Scoreboard board, Intervals intervals = Intervals::kOfCells) const;

 private:
  using Cells = std::vector<const Cell*>;  // A method's, one for each task of a board.

  View view_of(const Scoreboard& board, size_t task) const;
  // One for each set of samples that stand or fall together. Their weighted mean is the average.
  std::vector<ScorePair> pairs(const Scoreboard& board, const Cells& own, const Cells& other) const;

  const Report& report_;
  std::map<CellKey, Cells> sets_;  // By their `full`.
  std::map<CellKey, std::map<int, const SampleRecord*>> samples_;
};

}  // namespace kvstress
