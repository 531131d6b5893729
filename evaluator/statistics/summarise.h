// From records to cells. Cells are a pure function of the task descriptions and the set of records,
// in any order, so a resumed or merged run simply summarises again.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "evaluator/statistics/tally.h"
#include "records/run.h"

namespace kvstress {

// Folds records in as they come, and keeps only their numbers.
class Summariser {
 public:
  explicit Summariser(std::vector<TaskDescription> tasks);

  // Throws for an undescribed task or metric, a score out of range, or a cell's sample seen twice.
  void add(const SampleRecord& record);
  // In the order of the tasks, and then that of is_listed_before(). A cell whose reference another
  // kind of runner answered gets kUnknownReference. Throws if a cell and its reference saw
  // different prompts for a sample.
  std::vector<Cell> cells() const;

 private:
  // Null if the run does not have it.
  const Tally* reference_of(const Cell& cell) const;

  std::vector<TaskDescription> tasks_;
  std::map<CellKey, Tally> tallies_;
};

std::vector<Cell> summarise(const std::vector<TaskDescription>& tasks,
                            std::span<const SampleRecord> records);

}  // namespace kvstress
