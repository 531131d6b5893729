// How each cell's replies differ from those of `full`, whatever they scored.
#include <fmt/core.h>

#include "reports/tables/notes.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

TableEntry percent(double share) { return {show_number(share, MetricKind::kBoundedMean)}; }

TableEntry length_entry(const GenerationChange& change) {
  TableEntry entry{show_ratio(change.length_ratio)};
  if (change.length_ratio_low && change.length_ratio_high) {
    entry.detail =
        fmt::format("[{:.2f}, {:.2f}]", *change.length_ratio_low, *change.length_ratio_high);
  }
  return entry;
}

TableRow generation_row(const Cell& cell, Footnotes& footnotes) {
  const CellGeneration& generation = *cell.generation;
  const std::optional<GenerationChange>& change = generation.vs_full;
  const bool diverged = change && change->median_first_divergence;
  return {.entries = {{show_method(cell.key)},
                      {std::to_string(change ? change->n : cell.n)},
                      {fmt::format("{:.1f}", generation.mean_tokens)},
                      change ? length_entry(*change) : TableEntry{},
                      percent(generation.hit_cap_share),
                      percent(generation.loop_share),
                      change ? percent(change->diverged_share) : TableEntry{},
                      {diverged ? fmt::format("{}", *change->median_first_divergence) : ""},
                      {.marks = footnotes.marks(cell)}}};
}

Table generation_table(const Report& report, std::span<const Cell* const> cells) {
  const CellKey& key = cells[0]->key;
  Table table{.title = show_task(report.task(key.task), key.length) + ": how generation changed",
              .columns = {{{"policy"}},
                          {{"n"}, ColumnLayout::kNumber},
                          {{"tokens"}, ColumnLayout::kNumber},
                          {{"vs full", "[95% CI]"}, ColumnLayout::kNumber},
                          {{"at cap %"}, ColumnLayout::kNumber},
                          {{"loops %"}, ColumnLayout::kNumber},
                          {{"differ %"}, ColumnLayout::kNumber},
                          {{"from token"}, ColumnLayout::kNumber},
                          {{"notes"}}}};
  Footnotes footnotes(cells);
  std::string heading;
  for (const Cell* cell : cells) {
    TableRow& row = table.rows.emplace_back(generation_row(*cell, footnotes));
    if (show_group(*cell) != heading) row.heading = heading = show_group(*cell);
  }
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  return table;
}

}  // namespace

std::vector<Table> generation_tables(const Report& report) {
  std::vector<std::vector<const Cell*>> groups;
  for (const Cell& cell : report.cells) {
    if (!cell.generation) continue;
    if (groups.empty() || groups.back()[0]->key.full() != cell.key.full()) groups.emplace_back();
    groups.back().push_back(&cell);
  }
  std::vector<Table> tables;
  tables.reserve(groups.size());
  for (const auto& cells : groups) tables.push_back(generation_table(report, cells));
  return tables;
}

}  // namespace kvstress
