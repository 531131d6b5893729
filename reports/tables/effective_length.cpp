// RULER's summary: the mean over its tasks at each length, and the longest length that holds up.
#include <fmt/core.h>

#include <map>
#include <set>

#include "records/run.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr size_t kRulerTaskCount = 13;
constexpr double kRulerThreshold = 0.856;  // Llama-2-7B-chat's mean at 4,096 tokens.
constexpr double kRelativeShare = 0.85;    // NoLiMa's rule (Modarressi et al. 2025).

// RULER's tasks that were given the same keys.
struct RulerGroup {
  std::set<std::string> tasks;
  std::set<int> lengths;
  std::vector<const Cell*> cells;
  std::vector<int> counts;
};

using CellsByKey = std::map<CellKey, const Cell*>;

// A method's cells at one length. None unless it has every task: a mean of fewer would not compare.
std::vector<const Cell*> cells_at(const CellsByKey& cells, const RulerGroup& group, CellKey key,
                                  int length) {
  std::vector<const Cell*> found;
  key.length = length;
  for (const std::string& task : group.tasks) {
    key.task = task;
    const auto cell = cells.find(key);
    if (cell == cells.end() || cell->second->find_metric("contains") == nullptr) return {};
    found.push_back(cell->second);
  }
  return found;
}

// Of no cells it is 0.
double mean_score(const std::vector<const Cell*>& cells) {
  double sum = 0;
  for (const Cell* cell : cells) sum += cell->find_metric("contains")->score.value;
  return cells.empty() ? 0 : sum / static_cast<double>(cells.size());
}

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

TableRow length_row(const CellsByKey& cells, const RulerGroup& group, const CellKey& method,
                    Footnotes& footnotes) {
  TableRow row{.entries = {{show_method(method), show_regime(method)}}};
  std::map<int, double> means;
  std::set<std::string> references;
  for (const int length : group.lengths) {
    const std::vector<const Cell*> own = cells_at(cells, group, method, length);
    if (own.empty()) {
      row.entries.push_back({"n/a"});
      continue;
    }
    means[length] = mean_score(own);
    for (const Cell* cell : own) references.insert(cell->reference);
    row.entries.push_back({.text = show_number(means[length], MetricKind::kBoundedMean),
                           .marks = footnotes.marks(own)});
  }
  row.entries.push_back(longest_above(means, kRulerThreshold, false, footnotes));
  const double base = references.size() != 1
                          ? 0
                          : mean_score(cells_at(cells, group, {.policy = *references.begin()},
                                                *group.lengths.begin()));
  // Any score at all is 85% of nothing.
  row.entries.push_back(base > 0 ? longest_above(means, kRelativeShare * base, true, footnotes)
                                 : TableEntry{"n/a"});
  return row;
}

Table effective_length_table(const CellsByKey& cells, const std::string& keys,
                             const RulerGroup& group) {
  Table table{.title = fmt::format("RULER{}, mean of contains (%) over {} of its 13 tasks, {} each",
                                   keys, group.tasks.size(), show_counts(group.counts))};
  table.columns.push_back({{"policy"}, ColumnLayout::kStacked});
  for (const int length : group.lengths) {
    table.columns.push_back({{std::to_string(length)}, ColumnLayout::kNumber});
  }
  Footnotes footnotes(group.cells);
  for (const auto& [name, rule] :
       {std::pair("RULER's rule", "the longest length run whose mean is above 85.6"),
        {"relative rule",
         "the longest whose mean is at least 85% of full's at the shortest. The means have no "
         "interval; the tasks' own tables have those"}}) {
    table.columns.push_back({{"effective", name, footnotes.mark(rule)}, ColumnLayout::kStacked});
  }
  for (const CellKey& method : methods_of(group.cells)) {
    table.rows.push_back(length_row(cells, group, method, footnotes));
  }
  table.notes = footnotes.notes();
  if (group.tasks.size() < kRulerTaskCount) {
    table.notes.push_back({"", "RULER's threshold is meant for the mean of all 13 tasks."});
  }
  return table;
}

}  // namespace

std::vector<Table> effective_length_tables(const Report& report) {
  std::map<std::string, RulerGroup> groups;
  CellsByKey cells;
  for (const Cell& cell : report.cells) {
    const CellKey& key = cell.key;
    const TaskTraits traits(key.task);
    if (traits.suite != BenchmarkSuite::kRuler || !key.length) continue;
    RulerGroup& group = groups[traits.variant];
    cells.emplace(key, &cell);
    group.tasks.insert(key.task);
    group.lengths.insert(*key.length);
    group.cells.push_back(&cell);
    group.counts.push_back(cell.n);
  }
  std::vector<Table> tables;
  for (const auto& [keys, group] : groups) {
    if (group.tasks.size() == 1 && group.lengths.size() == 1) continue;  // Nothing to sum up.
    tables.push_back(effective_length_table(cells, keys, group));
  }
  return tables;
}

}  // namespace kvstress
