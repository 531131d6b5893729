// How much of the needle each compressed cell held, and its failures sorted by that.
#include "reports/needle_wording.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

TableEntry percent(std::optional<double> share) { return {share ? show_share(*share) : "-"}; }

TableRow row_of(const Cell& cell, const CellSurvival& survival, const CellFailures& failures) {
  TableRow row{.entries = {{show_method(cell.key)},
                           percent(survival.mean),
                           percent(survival.when_right),
                           percent(survival.when_lost),
                           {std::to_string(failures.total()), "of " + std::to_string(cell.n)}}};
  if (survival.n != cell.n) row.entries[1].detail = "n=" + std::to_string(survival.n);
  for (const FailureKind& kind : kFailureKinds) {
    const bool is_shown = kind.count != &CellFailures::unknown || failures.unknown > 0;
    row.entries.push_back({is_shown ? std::to_string(failures.*kind.count) : ""});
  }
  return row;
}

}  // namespace

std::optional<Table> needle_table(const Report& report) {
  Table table{.title = "Needle survival (%), and the failed samples by what became of the needle",
              .columns = {{{"policy"}},
                          {{.text = "survival", .marks = "a"}, ColumnLayout::kNumber},
                          {{"if right"}, ColumnLayout::kNumber},
                          {{"if lost"}, ColumnLayout::kNumber},
                          {{.text = "failed", .marks = "b"}, ColumnLayout::kNumber}},
              .notes = {{"a", std::string(kSurvivalRule) +
                                  " Its mean is over all samples, those answered right, and those "
                                  "on which full scored better."},
                        {"b", std::string(kFailureRule)}}};
  for (const FailureKind& kind : kFailureKinds)
    table.columns.push_back({{std::string(kind.head)}, ColumnLayout::kNumber});
  std::string heading;
  for (const Cell& cell : report.cells) {
    if (cell.key.is_full() || !cell.survival || !cell.failures) continue;
    table.rows.push_back(row_of(cell, *cell.survival, *cell.failures));
    const std::string own = show_task(report.task(cell.key.task), cell.key.length) +
                            (cell.key.regime ? ", " + to_string(*cell.key.regime) : "");
    if (own != heading) table.rows.back().heading = heading = own;
  }
  if (table.rows.empty()) return std::nullopt;
  drop_empty_columns(table);
  return table;
}

}  // namespace kvstress
