// The cells of one task and length, from the least memory to the most.
#include <fmt/core.h>

#include <algorithm>

#include "reports/ranking.h"
#include "reports/tables/notes.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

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
  const auto add_row = [&](const Cell& cell, bool is_best) {
    const CellMetric& metric = *view.score(cell);
    const MetricKind kind = view.metric->kind;
    std::vector<TableEntry>& entries = table.rows.emplace_back().entries;
    entries = {{show_method(cell.key) + (is_best ? " *" : "")},
               {cell.key.regime ? to_string(*cell.key.regime) : ""},
               {std::to_string(metric.n)},
               {show_number(metric.score.value, kind), show_interval(metric.score, kind)}};
    for (const MemoryMeasure measure : measures) {
      entries.push_back(memory_entry(view, cell, measure, measure == measures.back()));
    }
    entries.push_back({.marks = footnotes.marks(cell)});
  };
  const std::vector<RankedCell> ranked = rank_by_memory(view);
  for (const RankedCell& entry : ranked) add_row(*entry.cell, entry.is_best);
  for (const Cell* cell : view.cells) {
    if (view.score(*cell) == nullptr || std::ranges::count(ranked, cell, &RankedCell::cell) > 0)
      continue;
    add_row(*cell, false);
    if (table.rows.size() == ranked.size() + 1) table.rows.back().heading = "not ranked";
  }
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  table.notes.push_back({"*", "the best observed score at this size or less; mind the intervals"});
  return table;
}

}  // namespace

std::vector<Table> ranking_tables(std::span<const View> views) {
  std::vector<Table> tables;
  for (const View& view : by_reference(views)) tables.push_back(ranking_table(view));
  return tables;
}

}  // namespace kvstress
