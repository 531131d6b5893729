// From records to cells. Cells are a pure function of the task descriptions and the set of records,
// in any order, so a resumed or merged run simply summarises again.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "evaluator/statistics/tally.h"
#include "reports/run.h"

namespace kvstress {

// Folds records in as they come, and keeps only their numbers.
class Summariser {
 public:
  explicit Summariser(std::vector<TaskDescription> tasks);

  // Throws for an undescribed task or metric, a score out of range, or a cell's sample seen twice.
  void add(const SampleRecord& record);
  // In the order of the tasks; then by length, regime, policy and falling budget, `full` first.
  // Throws if a cell and its `full` saw different prompts for a sample.
  std::vector<Cell> cells() const;

 private:
  std::vector<TaskDescription> tasks_;
  std::map<CellKey, Tally> tallies_;
};

std::vector<Cell> summarise(const std::vector<TaskDescription>& tasks,
                            std::span<const SampleRecord> records);

}  // namespace kvstress
