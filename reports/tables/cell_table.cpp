// Every cell of one task and length: in the main table, and from the least memory to the most.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "common/lists.h"
#include "common/text.h"
#include "records/references.h"
#include "reports/memory.h"
#include "reports/tables/sections.h"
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
  if (cell.median_budget_entries && Budget(*cell.key.budget).unit() != Budget::Unit::kEntries) {
    entry.detail = fmt::format("({}t)", *cell.median_budget_entries);
  }
  return entry;
}

// Unless a method selects, every cell reads what it holds, and the column would only repeat that.
void add_read_column(Table& table, std::span<const Cell* const> cells_by_row) {
  const auto selects = [](const Cell* cell) { return cell->method_kind() == MethodKind::kSelects; };
  if (std::ranges::none_of(cells_by_row, selects)) return;
  table.columns.insert(table.columns.end() - 1, {{"read", "a token"}, ColumnLayout::kNumber});
  for (size_t row = 0; row < cells_by_row.size(); ++row) {
    const std::optional<CellCache>& cache = cells_by_row[row]->cache;
    std::vector<TableEntry>& entries = table.rows[row].entries;
    entries.insert(entries.end() - 1,
                   {cache && cache->use.read_bytes ? format_bytes(*cache->use.read_bytes) : ""});
  }
  table.legend.emplace_back("Read is what a decoding step reads of the cache, and is not memory.");
}

std::vector<TableEntry> entries_of(const View& view, const Cell& cell, const TableEntry& memory,
                                   Footnotes& footnotes) {
  const TableEntry policy{cell.key.shown_policy()};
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
          {.text = show_number(metric->score.value, kind),
           .detail = show_interval(metric->score, kind),
           .cell = cell.key},
          difference_entry(*metric, kind),
          memory,
          notes};
}

Table cell_table(const View& view, MemoryMeasure measure, const std::vector<Cell>& inapplicable) {
  const std::optional<std::string> type = shared_number_type(view);
  Table table;
  table.title = show_task(*view.task, view.length) + ": " + show_metric(*view.metric);
  const ShownSetting* repeats = find_named(view.report->settings, "repeats");
  if (repeats != nullptr && view.metric->is_bounded() && !view.metric->is_graded &&
      view.cells[0]->generation)
    table.title += fmt::format(", pass@1 over {} repeats", repeats->value);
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
  for (const Cell* cell : cells) {
    table.add_row(show_group(*cell),
                  entries_of(view, *cell, memory_entry(view, *cell, measure, !type), footnotes));
    add_engine_flags(table, *cell);
  }
  add_read_column(table, cells);
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  if (view.metric->name == kKlDivergence) note_kl_floor(table, view.cells);
  if (view.metric->is_anytime)
    table.legend.emplace_back(
        "With until-decided, intervals are wider, and hold wherever a cell stopped.");
  return table;
}

Table ranking_table(const View& view) {
  const std::vector<MemoryMeasure> measures = measures_of(view.cells);
  Table table;
  table.title = fmt::format("{}: {}, by {} memory", show_task(*view.task, view.length),
                            show_metric(*view.metric), to_string(ranking_measure(view)));
  table.columns = {{{"policy"}},
                   {{"regime"}},
                   {{"n"}, ColumnLayout::kNumber},
                   {{"score", "[95% CI]"}, ColumnLayout::kNumber}};
  for (const MemoryMeasure measure : measures) {
    table.columns.push_back({{to_string(measure) + " memory"}, ColumnLayout::kNumber});
  }
  table.columns.push_back({{"notes"}});
  table.legend = {kMemoryLegend};
  Footnotes footnotes(view.cells);
  std::vector<const Cell*> listed;
  const auto add_row = [&](const Cell& cell, bool is_best) {
    listed.push_back(&cell);
    const CellMetric& metric = *view.score(cell);
    const MetricKind kind = view.metric->kind;
    std::vector<TableEntry>& entries = table.rows.emplace_back().entries;
    entries = {{show_method(cell.key) + (is_best ? " +" : "")},
               {show_regime(cell.key)},
               {std::to_string(metric.n)},
               {.text = show_number(metric.score.value, kind),
                .detail = show_interval(metric.score, kind),
                .cell = cell.key}};
    for (const MemoryMeasure measure : measures) {
      entries.push_back(memory_entry(view, cell, measure, measure == measures.back()));
    }
    entries.push_back({.marks = footnotes.marks(cell)});
    add_engine_flags(table, cell);
  };
  const std::vector<RankedCell> ranked = rank_by_memory(view);
  for (const RankedCell& entry : ranked) add_row(*entry.cell, entry.is_best);
  for (const Cell* cell : view.cells) {
    if (view.score(*cell) == nullptr || std::ranges::count(ranked, cell, &RankedCell::cell) > 0)
      continue;
    add_row(*cell, false);
    if (table.rows.size() == ranked.size() + 1) table.rows.back().heading = "not ranked";
  }
  add_read_column(table, listed);
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  table.notes.push_back(
      {"+", "on the frontier: no cell of this size or less scored higher here, which is no test"});
  return table;
}

}  // namespace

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

std::vector<Table> ranking_tables(std::span<const View> views) {
  return list_of(by_reference(views), [](const View& view) { return ranking_table(view); });
}

}  // namespace kvstress
