// How each cell's replies differ from those of `full`, whatever they scored.
#include <fmt/core.h>

#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

TableEntry percent(double share) { return {show_number(share, MetricKind::kBoundedMean)}; }

TableRow row_of(const CellKey& key, const CellGeneration& generation) {
  const std::optional<GenerationChange>& change = generation.vs_full;
  const bool diverged = change && change->median_first_divergence;
  return {.entries = {{show_method(key)},
                      {key.regime ? to_string(*key.regime) : ""},
                      {fmt::format("{:.1f}", generation.mean_tokens),
                       change ? show_ratio(change->length_ratio) : ""},
                      percent(generation.hit_cap_share),
                      percent(generation.loop_share),
                      change ? percent(change->diverged_share) : TableEntry{},
                      {diverged ? fmt::format("{}", *change->median_first_divergence) : ""}}};
}

Table empty_table(const Report& report, const CellKey& key) {
  return {.title = show_task(report.task(key.task), key.length) + ": how generation changed",
          .columns = {{{"method"}},
                      {{"regime"}},
                      {{"tokens", "vs full"}, ColumnLayout::kNumber},
                      {{"at cap %"}, ColumnLayout::kNumber},
                      {{"loops %"}, ColumnLayout::kNumber},
                      {{"differ %"}, ColumnLayout::kNumber},
                      {{"from token"}, ColumnLayout::kNumber}}};
}

}  // namespace

std::vector<Table> generation_tables(const Report& report) {
  std::vector<Table> tables;
  std::optional<CellKey> current;
  for (const Cell& cell : report.cells) {
    if (!cell.generation) continue;
    if (current != cell.key.full()) tables.push_back(empty_table(report, cell.key));
    current = cell.key.full();
    tables.back().rows.push_back(row_of(cell.key, *cell.generation));
  }
  for (Table& table : tables) drop_empty_columns(table);
  return tables;
}

}  // namespace kvstress
