// The main table: every cell of one task and length.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "common/lists.h"
#include "common/text.h"
#include "records/references.h"
#include "reports/tables/notes.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// Cells that are not applicable. With two tables, each stands in that of its regime.
std::vector<Cell> inapplicable_cells(const View& view, MemoryMeasure measure,
                                     const std::vector<MemoryMeasure>& measures) {
  std::vector<Cell> cells;
  for (const InapplicableCell& cell : view.report->not_applicable) {
    const CellKey& key = cell.key;
    if (key.task != view.task->name || key.length != view.length) continue;
    const bool has_table = key.regime && holds(measures, measure_of(*key.regime));
    if (measure != (has_table ? measure_of(*key.regime) : measures[0])) continue;
    cells.push_back(cell.as_cell());
  }
  return cells;
}

// The cells' number type, if they have only one.
std::optional<std::string> shared_number_type(const View& view) {
  std::set<std::string> types;
  for (const Cell* cell : view.cells) {
    if (cell->cache) types.insert(cell->cache->use.number_type);
  }
  return types.size() == 1 ? std::optional(*types.begin()) : std::nullopt;
}

TableEntry budget_entry(const Cell& cell) {
  if (!cell.key.budget) return {};
  TableEntry entry{show_budget(*cell.key.budget)};
  if (cell.median_budget_entries && Budget(*cell.key.budget).share()) {
    entry.detail = fmt::format("({}t)", *cell.median_budget_entries);
  }
  return entry;
}

std::vector<TableEntry> entries_of(const View& view, const Cell& cell, const TableEntry& memory,
                                   Footnotes& footnotes) {
  const TableEntry policy{cell.key.policy};
  if (cell.has_warning(WarningCode::kNotApplicable)) {
    const TableEntry note{.marks = footnotes.mark(cell.warnings[0].text)};
    return {policy, budget_entry(cell), {}, {"n/a"}, {}, {}, note};
  }
  const TableEntry notes{.marks = footnotes.marks(cell)};
  const CellMetric* metric = view.score(cell);
  if (metric == nullptr) return {policy, budget_entry(cell), {"0"}, {"none"}, {}, memory, notes};
  const MetricKind kind = view.metric->kind;
  return {policy,
          budget_entry(cell),
          {std::to_string(metric->n)},
          {show_number(metric->score.value, kind), show_interval(metric->score, kind)},
          difference_entry(*metric, kind),
          memory,
          notes};
}

Table cell_table(const View& view, MemoryMeasure measure, const std::vector<Cell>& inapplicable) {
  const std::optional<std::string> type = shared_number_type(view);
  Table table;
  table.title = show_task(*view.task, view.length) + ": " + show_metric(*view.metric);
  table.columns = {{{"policy"}},
                   {{"budget"}, ColumnLayout::kNumber},
                   {{"n"}, ColumnLayout::kNumber},
                   {{"score", "[95% CI]"}, ColumnLayout::kNumber},
                   {{"vs full", "[95% CI]"}, ColumnLayout::kNumber},
                   {{to_string(measure) + " memory", type.value_or("")}, ColumnLayout::kNumber},
                   {{"notes"}}};
  table.legend = {kMemoryLegend, "Beside a budget stands its median in entries per KV head."};
  std::vector<const Cell*> cells = view.cells;
  for (const Cell& cell : inapplicable) cells.push_back(&cell);
  std::ranges::sort(cells, [](const Cell* a, const Cell* b) { return is_listed_before(*a, *b); });
  Footnotes footnotes(view.cells);
  std::string heading;
  for (const Cell* cell : cells) {
    TableRow row{.entries =
                     entries_of(view, *cell, memory_entry(view, *cell, measure, !type), footnotes)};
    if (show_group(*cell) != heading) row.heading = heading = show_group(*cell);
    table.rows.push_back(std::move(row));
  }
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  return table;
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

TableEntry memory_entry(const View& view, const Cell& cell, MemoryMeasure measure, bool name_type) {
  const std::optional<ShownMemory> memory = memory_of(view, cell, measure);
  if (!memory) return {"unknown"};
  TableEntry entry{memory->ratio ? show_ratio(*memory->ratio) : "", format_bytes(memory->bytes)};
  const std::string& type = cell.cache->use.number_type;
  if (name_type && !type.empty()) entry.detail += " " + type;
  return entry;
}

std::vector<Table> cell_tables(std::span<const View> views) {
  std::vector<Table> tables;
  for (const View& view : views) {
    const std::vector<MemoryMeasure> measures = measures_of(view.cells);
    for (const MemoryMeasure measure : measures) {
      tables.push_back(cell_table(with_measure(view, measure), measure,
                                  inapplicable_cells(view, measure, measures)));
      if (measures.size() > 1) tables.back().title += ", with " + to_string(measure) + " memory";
    }
  }
  return tables;
}

}  // namespace kvstress
