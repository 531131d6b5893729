// What each table or plot is about: one metric of one task and length in one run.
#pragma once

#include <span>
#include <vector>

#include "records/run.h"
#include "reports/formats.h"

namespace kvstress {

struct View {
  const Report* report;
  const TaskDescription* task;
  std::optional<int> length;
  const MetricDescription* metric;
  std::vector<const Cell*> cells;  // All of the task and length, with the metric or without.

  const CellMetric* score(const Cell& cell) const { return cell.find_metric(metric->name); }
  // Null if it is not among the cells.
  const Cell* reference_of(const Cell& cell) const;
  // The samples behind each cell's score.
  std::vector<int> counts() const;
};

// A cell's key without its task and length.
inline CellKey method_of(const CellKey& key) {
  return {.policy = key.policy, .budget = key.budget, .regime = key.regime};
}

// Each once, in the order in which cells are listed.
std::vector<CellKey> methods_of(std::span<const Cell* const> cells);

// A view for each reference, with the cells that are compared with it.
std::vector<View> by_reference(std::span<const View> views);

// In the order of the cells. A metric that no cell has gets no view.
std::vector<View> views_of(const Report& report, const ReportOptions& options);

// A metric that no task of any run has is an Error that lists the valid ones.
void check_metric_names(std::span<const StoredRun> runs, std::span<const std::string> names);

// Drops all other tasks. A name that matches no task of any run is an Error. `uuid` also matches
// `uuid:depth=0.5`.
void keep_tasks(std::span<StoredRun> runs, std::span<const std::string> names);

}  // namespace kvstress
