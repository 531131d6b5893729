// What each table or plot is about: one metric of one task and length in one run.
#pragma once

#include <algorithm>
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
  return {.policy = key.policy, .budget = key.budget, .regime = key.regime, .labels = key.labels};
}

// The items with one key together, in the order in which the keys first come.
template <typename Item, typename Key>
std::vector<std::vector<Item>> group_by(const std::vector<Item>& items, const Key& key_of) {
  std::vector<std::vector<Item>> groups;
  for (const Item& item : items) {
    const auto is_its = [&](const auto& group) { return key_of(group[0]) == key_of(item); };
    const auto found = std::find_if(groups.rbegin(), groups.rend(), is_its);
    (found == groups.rend() ? groups.emplace_back() : *found).push_back(item);
  }
  return groups;
}

// The report's cells, by task and length.
std::vector<std::vector<const Cell*>> cells_by_set(const Report& report);

// Each once, in the order in which cells are listed.
std::vector<CellKey> methods_of(std::span<const Cell* const> cells);

// A view for each reference, with the cells that are compared with it.
std::vector<View> by_reference(std::span<const View> views);

// In the order of the cells. A metric that no cell has gets no view.
std::vector<View> views_of(const Report& report, const ReportOptions& options);

struct NamedBoard {
  const Scoreboard* board;
  const SuiteScores* suite;  // Null for a single task.
  std::string name;
};

// Those of the board's tasks and length.
std::vector<const Cell*> cells_on(const Report& report, const Scoreboard& board);

// What methods are compared on: each suite's mean, and each task that is in no suite.
std::vector<NamedBoard> leading_boards(const Report& report, const Conclusions& conclusions);

// The few policies that the reader cares about: those with a label or, if many or none have one,
// those from Python.
std::vector<std::string> own_policies(const Report& report);

// A metric that no task of any run has is an Error that lists the valid ones.
void check_metric_names(std::span<const StoredRun> runs, std::span<const std::string> names);

// Adds to the runs' warnings what, besides the compression, makes their scores differ.
void warn_of_differences(std::span<StoredRun> runs);

}  // namespace kvstress
