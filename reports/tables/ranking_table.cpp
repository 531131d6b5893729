// The cells of one task and length, from the least memory to the most.
#include <algorithm>

#include "common/text.h"
#include "reports/ranking.h"
#include "reports/tables/notes.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

TableEntry memory_entry(const View& view, const Cell& cell) {
  if (!cell.cache) return {"unknown"};
  const std::optional<double> ratio = ratio_to_16_bits(view, cell);
  const std::string size =
      format_bytes(cell.cache->shown_bytes) + " " + cell.cache->use.number_type;
  return {ratio ? show_ratio(*ratio) : "", std::string(trim(size))};
}

TableRow row_of(const View& view, const RankedCell& ranked, Footnotes& footnotes) {
  const Cell& cell = *ranked.cell;
  const CellMetric& metric = *view.score(cell);
  const MetricKind kind = view.metric->kind;
  return {.entries = {{show_method(cell.key) + (ranked.is_best ? " *" : "")},
                      {cell.key.regime ? to_string(*cell.key.regime) : ""},
                      {std::to_string(metric.n)},
                      {show_number(metric.score.value, kind), show_interval(metric.score, kind)},
                      memory_entry(view, cell),
                      {.marks = footnotes.marks(cell)}}};
}

}  // namespace

Table ranking_table(const View& view) {
  Table table;
  table.title =
      show_task(*view.task, view.length) + ": " + show_metric(*view.metric) + ", by memory";
  table.columns = {{{"policy"}},
                   {{"regime"}},
                   {{"n"}, ColumnLayout::kNumber},
                   {{"score", "[95% CI]"}, ColumnLayout::kNumber},
                   {{"memory", "vs 16 bits"}, ColumnLayout::kNumber},
                   {{"notes"}}};
  table.legend = {kMemoryLegend};
  Footnotes footnotes(view.cells);
  const std::vector<RankedCell> ranked = rank_by_memory(view);
  for (const RankedCell& cell : ranked) table.rows.push_back(row_of(view, cell, footnotes));
  for (const Cell* cell : view.cells) {
    const auto is_this = [&](const RankedCell& other) { return other.cell == cell; };
    if (view.score(*cell) == nullptr || std::any_of(ranked.begin(), ranked.end(), is_this))
      continue;
    table.rows.push_back(row_of(view, {cell}, footnotes));
    if (table.rows.size() == ranked.size() + 1) table.rows.back().heading = "not ranked";
  }
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  table.notes.push_back({"*",
                         "the best observed score at this size or less; mind the intervals. In "
                         "this table memory is a multiple of what full would take in 16 bits"});
  return table;
}

}  // namespace kvstress
