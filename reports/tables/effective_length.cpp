// RULER's summary: the mean over its tasks at each length, and the longest length that holds up.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/lists.h"
#include "common/text.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr size_t kRulerTaskCount = 13;
constexpr double kRulerThreshold = 0.856;  // Llama-2-7B-chat's mean at 4,096 tokens.
constexpr double kRelativeShare = 0.85;    // NoLiMa's rule (Modarressi et al. 2025).

bool is_ruler_task(std::string_view name) {
  return name.starts_with("niah_") || name == "vt" || name == "cwe" || name == "fwe" ||
         name == "qa_1" || name == "qa_2";
}

// RULER's tasks that were given the same keys.
struct RulerGroup {
  std::set<std::string> tasks;
  std::set<int> lengths;
  std::vector<CellKey> methods;  // Cells without their task and length.
  std::vector<int> counts;
};

using CellsByKey = std::map<CellKey, const Cell*>;

// None unless the method has every task at this length: a mean of fewer would not compare.
std::optional<double> mean_score(const CellsByKey& cells, const RulerGroup& group, CellKey key,
                                 int length) {
  double sum = 0;
  key.length = length;
  for (const std::string& task : group.tasks) {
    key.task = task;
    const auto cell = cells.find(key);
    const CellMetric* metric =
        cell == cells.end() ? nullptr : cell->second->find_metric("contains");
    if (metric == nullptr) return std::nullopt;
    sum += metric->score.value;
  }
  return sum / static_cast<double>(group.tasks.size());
}

TableEntry longest_above(const std::map<int, double>& means, double bar, bool bar_passes) {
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
    longest.marks = failed_before ? "c" : "";
  }
  return longest;
}

std::vector<TableNote> notes_of(const RulerGroup& group, const std::vector<TableRow>& rows) {
  std::vector<TableNote> notes = {
      {"a", "the longest length run whose mean is above 85.6"},
      {"b",
       "the longest whose mean is at least 85% of full's at the shortest. The means have no "
       "interval; the tasks' own tables have those, and the warnings"}};
  if (group.tasks.size() < kRulerTaskCount) {
    notes.push_back({"", "RULER's threshold is meant for the mean of all 13 tasks."});
  }
  const auto is_marked = [](const TableRow& row) {
    return std::any_of(row.entries.begin(), row.entries.end(),
                       [](const TableEntry& entry) { return !entry.marks.empty(); });
  };
  if (std::any_of(rows.begin(), rows.end(), is_marked)) {
    notes.push_back({"c", "a shorter length is below the bar"});
  }
  return notes;
}

Table effective_length_table(const CellsByKey& cells, const std::string& keys, RulerGroup group) {
  Table table{.title = fmt::format("RULER{}, mean of contains (%) over {} of its 13 tasks, {} each",
                                   keys, group.tasks.size(), show_counts(group.counts))};
  table.columns.push_back({{"policy"}, ColumnLayout::kStacked});
  for (const int length : group.lengths) {
    table.columns.push_back({{std::to_string(length)}, ColumnLayout::kNumber});
  }
  table.columns.push_back({{"effective", "RULER's rule", "a"}, ColumnLayout::kStacked});
  table.columns.push_back({{"effective", "relative rule", "b"}, ColumnLayout::kStacked});

  const std::optional<double> base =
      mean_score(cells, group, CellKey().full(), *group.lengths.begin());
  std::sort(group.methods.begin(), group.methods.end(), is_shown_before);
  for (const CellKey& method : group.methods) {
    std::vector<TableEntry> entries = {
        {show_method(method), method.regime ? to_string(*method.regime) : ""}};
    std::map<int, double> means;
    for (const int length : group.lengths) {
      const std::optional<double> mean = mean_score(cells, group, method, length);
      entries.push_back({mean ? show_number(*mean, MetricKind::kBoundedMean) : "n/a"});
      if (mean) means[length] = *mean;
    }
    entries.push_back(longest_above(means, kRulerThreshold, false));
    // Any score at all is 85% of nothing.
    entries.push_back(base.value_or(0) > 0 ? longest_above(means, kRelativeShare * *base, true)
                                           : TableEntry{"n/a"});
    table.rows.push_back({.entries = std::move(entries)});
  }
  table.notes = notes_of(group, table.rows);
  return table;
}

}  // namespace

std::vector<Table> effective_length_tables(const Report& report) {
  std::map<std::string, RulerGroup> groups;
  CellsByKey cells;
  for (const Cell& cell : report.cells) {
    const CellKey& key = cell.key;
    std::vector<std::string> parts = split(key.task, ':');
    if (!is_ruler_task(parts[0]) || !key.length) continue;
    parts[0].clear();
    // Only qa_1 and qa_2 can name their data, and that does not make them another benchmark.
    std::erase_if(parts, [](const std::string& part) { return part.starts_with("questions="); });
    RulerGroup& group = groups[join(parts, ":")];
    cells.emplace(key, &cell);
    group.tasks.insert(key.task);
    group.lengths.insert(*key.length);
    add_new(group.methods, {.policy = key.policy, .budget = key.budget, .regime = key.regime});
    group.counts.push_back(cell.n);
  }
  std::vector<Table> tables;
  for (auto& [keys, group] : groups) {
    if (group.tasks.size() == 1 && group.lengths.size() == 1) continue;  // Nothing to sum up.
    tables.push_back(effective_length_table(cells, keys, std::move(group)));
  }
  return tables;
}

}  // namespace kvstress
