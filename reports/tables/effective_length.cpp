// RULER's summary: the mean over its tasks at each length, and the longest length that holds up.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "records/run.h"
#include "reports/tables/sections.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr double kRulerThreshold = 0.856;  // Llama-2-7B-chat's mean at 4,096 tokens.
constexpr double kRelativeShare = 0.85;    // NoLiMa's rule (Modarressi et al. 2025).

// The same tasks with the same keys, by rising length.
using RulerLengths = std::vector<const SuiteScores*>;

TableEntry longest_above(const std::map<int, double>& means, double bar, bool bar_passes,
                         Footnotes& footnotes) {
  constexpr double kRounding = 1e-9;
  if (means.empty()) return {"n/a"};
  TableEntry longest{fmt::format("< {}", means.begin()->first)};
  bool failed_before = false;
  for (const auto& [length, mean] : means) {
    if (mean < bar + (bar_passes ? -kRounding : kRounding)) {
      failed_before = true;
      continue;
    }
    longest.text = fmt::format("{}{}", length == means.rbegin()->first ? ">= " : "", length);
    longest.marks = failed_before ? footnotes.mark("a shorter length is below the bar") : "";
  }
  return longest;
}

TableRow length_row(const RulerLengths& suites, const std::vector<const Cell*>& cells,
                    const CellKey& method, Footnotes& footnotes) {
  TableRow row{.entries = {{show_method(method), show_regime(method)}}};
  std::map<int, double> means;
  double sum = 0;
  std::set<std::string> references;
  for (const SuiteScores* suite : suites) {
    const MethodScore* score = suite->mean.find(method);
    if (score == nullptr) {
      row.entries.push_back({"n/a"});
      continue;
    }
    sum += means[*suite->mean.length] = score->value;
    references.insert(score->reference);
    std::vector<const Cell*> own = cells;
    std::erase_if(own, [&](const Cell* cell) {
      return cell->key.length != suite->mean.length || method_of(cell->key) != method;
    });
    row.entries.push_back({.text = show_number(score->value, MetricKind::kBoundedMean),
                           .marks = footnotes.marks(own)});
  }
  row.entries.push_back(
      {means.size() < suites.size()
           ? "n/a"
           : show_number(sum / static_cast<double>(means.size()), MetricKind::kBoundedMean)});
  row.entries.push_back(longest_above(means, kRulerThreshold, false, footnotes));
  const MethodScore* base =
      references.size() == 1 ? suites[0]->mean.find({.policy = *references.begin()}) : nullptr;
  // Any score at all is 85% of nothing.
  row.entries.push_back(base != nullptr && base->value > 0
                            ? longest_above(means, kRelativeShare * base->value, true, footnotes)
                            : TableEntry{"n/a"});
  return row;
}

Table effective_length_table(const Report& report, const RulerLengths& suites) {
  const SuiteScores& first = *suites[0];
  std::vector<const Cell*> cells;
  for (const Cell& cell : report.cells) {
    const auto is_at = [&](const SuiteScores* suite) {
      return suite->mean.length == cell.key.length;
    };
    if (find_named(first.mean.tasks, cell.key.task) != nullptr &&
        std::ranges::any_of(suites, is_at))
      cells.push_back(&cell);
  }
  Table table{.title = fmt::format("RULER{}, mean of contains (%) over {} of its {} tasks, {} each",
                                   first.variant, first.mean.tasks.size(), first.official_tasks,
                                   show_counts(cells))};
  table.columns.push_back({{"policy"}, ColumnLayout::kStacked});
  for (const SuiteScores* suite : suites) {
    table.columns.push_back({{std::to_string(*suite->mean.length)}, ColumnLayout::kNumber});
  }
  table.columns.push_back({{"mean"}, ColumnLayout::kNumber});
  for (const char* rule : {"RULER's rule", "relative rule"})
    table.columns.push_back({{"effective", rule}, ColumnLayout::kStacked});
  table.legend = {
      "By RULER's rule, the effective length is the longest run whose mean is above 85.6; by the "
      "relative rule, the longest whose mean is at least 85% of full's at the shortest."};
  Footnotes footnotes(cells);
  for (const CellKey& method : methods_of(cells)) {
    table.rows.push_back(length_row(suites, cells, method, footnotes));
  }
  table.notes = footnotes.notes();
  if (!first.is_whole) {
    table.notes.push_back({"", "RULER's threshold is meant for the mean of all 13 tasks."});
  }
  return table;
}

}  // namespace

std::vector<Table> effective_length_tables(const StoredRun& run) {
  RulerLengths suites;
  for (const SuiteScores& suite : run.conclusions.suites) {
    if (suite.benchmark == "RULER" && suite.mean.length) suites.push_back(&suite);
  }
  std::ranges::stable_sort(suites, {}, [](const SuiteScores* suite) { return suite->mean.length; });
  const auto tasks_of = [](const SuiteScores* suite) {
    std::set<std::string> names;
    for (const WeightedTask& task : suite->mean.tasks) names.insert(task.name);
    return names;
  };
  std::vector<Table> tables;
  for (const RulerLengths& lengths : group_by(suites, tasks_of)) {
    if (lengths.size() > 1) tables.push_back(effective_length_table(run.report, lengths));
  }
  return tables;
}

}  // namespace kvstress
