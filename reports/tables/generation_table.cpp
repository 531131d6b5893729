// How each cell's replies differ from those of `full`, whatever they scored.
#include <fmt/core.h>

#include <utility>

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

TableRow row_of(const Cell& cell, const CellGeneration& generation) {
  const std::optional<GenerationChange>& change = generation.vs_full;
  const bool diverged = change && change->median_first_divergence;
  return {.entries = {{show_method(cell.key)},
                      {std::to_string(change ? change->n : cell.n)},
                      {fmt::format("{:.1f}", generation.mean_tokens)},
                      change ? length_entry(*change) : TableEntry{},
                      percent(generation.hit_cap_share),
                      percent(generation.loop_share),
                      change ? percent(change->diverged_share) : TableEntry{},
                      {diverged ? fmt::format("{}", *change->median_first_divergence) : ""}}};
}

Table empty_table(const Report& report, const CellKey& key) {
  return {.title = show_task(report.task(key.task), key.length) + ": how generation changed",
          .columns = {{{"policy"}},
                      {{"n"}, ColumnLayout::kNumber},
                      {{"tokens"}, ColumnLayout::kNumber},
                      {{"vs full", "[95% CI]"}, ColumnLayout::kNumber},
                      {{"at cap %"}, ColumnLayout::kNumber},
                      {{"loops %"}, ColumnLayout::kNumber},
                      {{"differ %"}, ColumnLayout::kNumber},
                      {{"from token"}, ColumnLayout::kNumber}}};
}

}  // namespace

std::vector<Table> generation_tables(const Report& report) {
  std::vector<Table> tables;
  std::optional<CellKey> current;
  std::optional<Regime> regime;
  for (const Cell& cell : report.cells) {
    if (!cell.generation) continue;
    if (current != cell.key.full()) tables.push_back(empty_table(report, cell.key));
    current = cell.key.full();
    TableRow& row = tables.back().rows.emplace_back(row_of(cell, *cell.generation));
    if (std::exchange(regime, cell.key.regime) != cell.key.regime && !cell.key.is_full()) {
      row.heading = regime ? to_string(*regime) : "no regime";
    }
  }
  for (Table& table : tables) drop_empty_columns(table);
  return tables;
}

}  // namespace kvstress
