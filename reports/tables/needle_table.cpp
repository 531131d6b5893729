// How much of the needle each compressed cell held, and its failures sorted by that.
#include "reports/needle_wording.h"
#include "reports/tables/notes.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

TableEntry share_entry(std::optional<double> share) { return {share ? show_share(*share) : "-"}; }

TableRow needle_row(const Cell& cell, const CellSurvival& survival, const CellFailures& failures) {
  TableRow row{.entries = {{show_method(cell.key)},
                           share_entry(survival.mean),
                           share_entry(survival.when_right),
                           share_entry(survival.when_lost),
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
  std::vector<const Cell*> cells;
  for (const Cell& cell : report.cells) {
    if (!cell.is_reference() && cell.survival && cell.failures) cells.push_back(&cell);
  }
  if (cells.empty()) return std::nullopt;
  Footnotes footnotes(cells);
  const std::string survival_mark =
      footnotes.mark(std::string(kSurvivalRule) +
                     " Its mean is over all samples, those answered right, and those on which full "
                     "scored better.");
  const std::string failure_mark = footnotes.mark(std::string(kFailureRule));
  Table table{.title = "Needle survival (%), and the failed samples by what became of the needle",
              .columns = {{{"policy"}},
                          {{.text = "survival", .marks = survival_mark}, ColumnLayout::kNumber},
                          {{"if right"}, ColumnLayout::kNumber},
                          {{"if lost"}, ColumnLayout::kNumber},
                          {{.text = "failed", .marks = failure_mark}, ColumnLayout::kNumber}}};
  for (const FailureKind& kind : kFailureKinds)
    table.columns.push_back({{std::string(kind.head)}, ColumnLayout::kNumber});
  table.columns.push_back({{"notes"}});
  std::string heading;
  for (const Cell* cell : cells) {
    TableRow& row = table.rows.emplace_back(needle_row(*cell, *cell->survival, *cell->failures));
    row.entries.push_back({.marks = footnotes.marks(*cell)});
    const std::string own = show_task(report.task(cell->key.task), cell->key.length) +
                            (cell->key.regime ? ", " + to_string(*cell->key.regime) : "");
    if (own != heading) row.heading = heading = own;
  }
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  return table;
}

}  // namespace kvstress
