// The main table: every cell of one task and length.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "common/text.h"
#include "reports/tables/notes.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

struct Line {
  const CellKey* key;
  const Cell* cell;  // Null if not applicable.
  std::string reason;
};

std::vector<Line> lines_of(const View& view) {
  std::vector<Line> lines;
  lines.reserve(view.cells.size());
  for (const Cell* cell : view.cells) lines.push_back({&cell->key, cell});
  for (const InapplicableCell& cell : view.report->not_applicable) {
    if (cell.key.full() == lines[0].key->full()) lines.push_back({&cell.key, nullptr, cell.reason});
  }
  std::sort(lines.begin(), lines.end(),
            [](const Line& a, const Line& b) { return is_shown_before(*a.key, *b.key); });
  return lines;
}

// The cells' number type, if they have only one.
std::optional<std::string> shared_number_type(const View& view) {
  std::set<std::string> types;
  for (const Cell* cell : view.cells) {
    if (cell->cache) types.insert(cell->cache->use.number_type);
  }
  return types.size() == 1 ? std::optional(*types.begin()) : std::nullopt;
}

TableEntry budget_entry(const Line& line) {
  TableEntry entry{line.key->budget.value_or("")};
  if (line.cell != nullptr && line.cell->median_budget_entries && line.key->budget &&
      Budget(*line.key->budget).share()) {
    entry.detail = fmt::format("({}t)", *line.cell->median_budget_entries);
  }
  return entry;
}

TableEntry memory_entry(const Cell& cell, bool name_type) {
  if (!cell.cache) return {"unknown"};
  const CellCache& cache = *cell.cache;
  TableEntry entry{cache.ratio_to_full ? show_ratio(*cache.ratio_to_full) : "",
                   format_bytes(cache.shown_bytes)};
  if (name_type && !cache.use.number_type.empty()) entry.detail += " " + cache.use.number_type;
  return entry;
}

std::vector<TableEntry> entries_of(const Line& line, const View& view, bool name_type,
                                   Footnotes& footnotes) {
  const TableEntry policy{line.key->policy};
  if (line.cell == nullptr) {
    const TableEntry note{.marks = footnotes.mark("not applicable: " + line.reason)};
    return {policy, budget_entry(line), {}, {"n/a"}, {}, {}, note};
  }
  const TableEntry memory = memory_entry(*line.cell, name_type);
  const TableEntry notes{.marks = footnotes.marks(*line.cell)};
  const CellMetric* metric = view.score(*line.cell);
  if (metric == nullptr) return {policy, budget_entry(line), {"0"}, {"none"}, {}, memory, notes};
  const MetricKind kind = view.metric->kind;
  return {policy,
          budget_entry(line),
          {std::to_string(metric->n)},
          {show_number(metric->score.value, kind), show_interval(metric->score, kind)},
          difference_entry(*metric, kind),
          memory,
          notes};
}

std::string heading_of(const CellKey& key) {
  if (key.is_full()) return "";
  if (!key.regime) return "no regime (mean memory)";
  return to_string(*key.regime) +
         (key.is_cut_once() ? " (mean memory after the cut)" : " (peak memory)");
}

}  // namespace

TableEntry difference_entry(const CellMetric& metric, MetricKind kind) {
  if (!metric.vs_full) return {};
  const Interval& difference = metric.vs_full->difference;
  TableEntry entry{show_number(difference.value, kind, Sign::kAlways),
                   show_interval(difference, kind, Sign::kAlways)};
  if (metric.vs_full->n != metric.n) entry.detail += fmt::format(" n={}", metric.vs_full->n);
  return entry;
}

void drop_empty_columns(Table& table) {
  for (size_t column = table.columns.size(); column-- > 0;) {
    const auto is_empty = [&](const TableRow& row) {
      const TableEntry& entry = row.entries[column];
      return entry.text.empty() && entry.detail.empty() && entry.marks.empty();
    };
    if (!std::all_of(table.rows.begin(), table.rows.end(), is_empty)) continue;
    table.columns.erase(table.columns.begin() + column);
    for (TableRow& row : table.rows) row.entries.erase(row.entries.begin() + column);
  }
}

Table cell_table(const View& view) {
  const std::optional<std::string> type = shared_number_type(view);
  Table table;
  table.title = show_task(*view.task, view.length) + ": " + show_metric(*view.metric);
  table.columns = {{{"policy"}},
                   {{"budget"}, ColumnLayout::kNumber},
                   {{"n"}, ColumnLayout::kNumber},
                   {{"score", "[95% CI]"}, ColumnLayout::kNumber},
                   {{"vs full", "[95% CI]"}, ColumnLayout::kNumber},
                   {{"memory", type.value_or("")}, ColumnLayout::kNumber},
                   {{"notes"}}};
  table.legend = {kMemoryLegend, "Beside a budget stands its median in entries per KV head."};
  Footnotes footnotes(view.cells);
  std::string heading;
  for (const Line& line : lines_of(view)) {
    TableRow row{.entries = entries_of(line, view, !type, footnotes)};
    if (heading_of(*line.key) != heading) row.heading = heading = heading_of(*line.key);
    table.rows.push_back(std::move(row));
  }
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  return table;
}

}  // namespace kvstress
