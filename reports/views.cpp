#include "reports/views.h"

#include <set>
#include <tuple>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "records/references.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr std::string_view kAllMetrics = "all";

bool is_chosen(const MetricDescription& metric, const TaskDescription& task,
               const ReportOptions& options) {
  if (!options.metrics.empty()) {
    return std::ranges::any_of(options.metrics, [&](const auto& name) {
      return name == kAllMetrics || name == metric.name;
    });
  }
  const std::string& main = task.metrics[0].name;
  if (task.is_probe || metric.is_graded) return metric.name == main;
  return !metric.is_slice() || metric.name.ends_with(main + "@after_eviction");
}

std::string listed(const std::set<std::string>& names) {
  return join(std::vector(names.begin(), names.end()), ", ");
}

}  // namespace

const Cell* View::reference_of(const Cell& cell) const {
  const auto found = std::ranges::find_if(cells, [&](const Cell* other) {
    return other->is_reference() && other->reference == cell.reference;
  });
  return found == cells.end() ? nullptr : *found;
}

std::vector<int> View::counts() const {
  std::vector<int> found;
  for (const Cell* cell : cells) {
    if (const CellMetric* scored = score(*cell)) found.push_back(scored->n);
  }
  return found;
}

std::vector<CellKey> methods_of(std::span<const Cell* const> cells) {
  std::set<CellKey> seen;
  std::vector<Cell> firsts;
  for (const Cell* cell : cells) {
    const CellKey method = method_of(cell->key);
    if (seen.insert(method).second) firsts.push_back({.key = method, .reference = cell->reference});
  }
  std::ranges::sort(firsts, is_listed_before);
  return list_of(firsts, [](const Cell& first) { return first.key; });
}

std::vector<View> by_reference(std::span<const View> views) {
  std::vector<View> parts;
  for (const View& view : views) {
    for (const auto& cells :
         group_by(view.cells, [](const Cell* cell) { return cell->reference; })) {
      parts.push_back({view.report, view.task, view.length, view.metric, cells});
    }
  }
  std::erase_if(parts, [](const View& part) { return part.counts().empty(); });
  return parts;
}

std::vector<std::vector<const Cell*>> cells_by_set(const Report& report) {
  std::vector<const Cell*> cells;
  for (const Cell& cell : report.cells) cells.push_back(&cell);
  return group_by(cells,
                  [](const Cell* cell) { return std::tie(cell->key.length, cell->key.task); });
}

std::vector<View> views_of(const Report& report, const ReportOptions& options) {
  std::vector<View> views;
  for (const std::vector<const Cell*>& cells : cells_by_set(report)) {
    const TaskDescription& task = report.task(cells[0]->key.task);
    for (const MetricDescription& metric : task.metrics) {
      const View view{&report, &task, cells[0]->key.length, &metric, cells};
      if (is_chosen(metric, task, options) && !view.counts().empty()) views.push_back(view);
    }
  }
  return views;
}

std::vector<const Cell*> cells_on(const Report& report, const Scoreboard& board) {
  std::vector<const Cell*> cells;
  for (const Cell& cell : report.cells) {
    if (cell.key.length == board.length && find_named(board.tasks, cell.key.task) != nullptr)
      cells.push_back(&cell);
  }
  return cells;
}

std::vector<NamedBoard> leading_boards(const Report& report, const Conclusions& conclusions) {
  std::vector<NamedBoard> boards;
  // An average is of main metrics, so it gives way where another was asked for.
  std::set<std::tuple<std::string, std::optional<int>, std::string>> averaged;
  for (const SuiteScores& suite : conclusions.suites) {
    if (suite.mean.tasks.size() < 2) continue;
    boards.push_back({&suite.mean, &suite, show_suite(suite)});
    for (const WeightedTask& task : suite.mean.tasks)
      averaged.emplace(task.name, suite.mean.length, report.task(task.name).metrics[0].name);
  }
  for (const Scoreboard& board : conclusions.tasks) {
    const std::string& task = board.tasks[0].name;
    if (!board.methods.empty() && !averaged.contains({task, board.length, board.metric}))
      boards.push_back({&board, nullptr, show_task(report.task(task), board.length)});
  }
  return boards;
}

std::vector<std::string> own_policies(const Report& report) {
  constexpr size_t kMostOwn = 3;
  std::vector<std::string> labelled;
  std::vector<std::string> from_python;
  for (const Cell& cell : report.cells) {
    if (cell.is_reference()) continue;
    if (!cell.key.labels.policy.empty()) add_new(labelled, cell.key.policy);
    if (ascii_lower(cell.key.policy).starts_with("py:")) add_new(from_python, cell.key.policy);
  }
  if (!labelled.empty() && labelled.size() <= kMostOwn) return labelled;
  return from_python.size() <= kMostOwn ? from_python : std::vector<std::string>();
}

void check_metric_names(std::span<const StoredRun> runs, std::span<const std::string> names) {
  std::set<std::string> known;
  for (const StoredRun& run : runs) {
    for (const TaskDescription& task : run.report.tasks) {
      for (const MetricDescription& metric : task.metrics) known.insert(metric.name);
    }
  }
  for (const std::string& name : names) {
    if (name == kAllMetrics || known.contains(name)) continue;
    throw Error("no task has the metric \"{}\"; the metrics are: {}", name, listed(known));
  }
}

}  // namespace kvstress
