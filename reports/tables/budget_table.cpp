// Up to what budget does a score hold? Many cells in few rows, as paired differences from `full`.
#include <fmt/core.h>

#include <algorithm>

#include "common/lists.h"
#include "reports/tables/sections.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// As many as fit a terminal, or a page of a paper.
constexpr size_t kBudgetsAcross = 4;

CellKey column_of(const CellKey& key) { return {.budget = key.budget, .regime = key.regime}; }

bool is_compared(const View& view, const Cell& cell) {
  return view.score(cell) != nullptr && view.score(cell)->vs_full;
}

// One policy on one task, length and metric.
struct Line {
  const View* view;
  std::string policy;
  std::vector<const Cell*> cells;
};

std::vector<Line> lines_of(std::span<const View> views, const std::vector<CellKey>& columns) {
  std::vector<Line> lines;
  for (const View& view : views) {
    const auto first = static_cast<std::ptrdiff_t>(lines.size());
    for (const Cell* cell : view.cells) {
      if (!is_compared(view, *cell) || !holds(columns, column_of(cell->key))) continue;
      auto line = std::find_if(lines.begin() + first, lines.end(),
                               [&](const Line& known) { return known.policy == cell->key.policy; });
      if (line == lines.end()) line = lines.insert(line, {&view, cell->key.policy});
      line->cells.push_back(cell);
    }
  }
  return lines;
}

TableEntry full_entry(const Line& line, Footnotes& footnotes) {
  const View& view = *line.view;
  const Cell* full = view.reference_of(*line.cells[0]);
  if (full == nullptr || view.score(*full) == nullptr) return {"-"};
  const Interval& score = view.score(*full)->score;
  const MetricKind kind = view.metric->kind;
  return {show_number(score.value, kind), show_interval(score, kind), footnotes.marks(*full)};
}

TableEntry entry_at(const Line& line, const CellKey& column, Footnotes& footnotes) {
  const View& view = *line.view;
  for (const Cell* cell : line.cells) {
    if (column_of(cell->key) != column) continue;
    const CellMetric& metric = *view.score(*cell);
    TableEntry entry = difference_entry(metric, view.metric->kind);
    if (metric.vs_full->n == metric.n && metric.n < std::ranges::max(view.counts())) {
      entry.detail = beside(entry.detail, fmt::format("n={}", metric.n));
    }
    entry.marks = footnotes.marks(*cell);
    entry.cell = cell->key;
    return entry;
  }
  const CellKey key{view.task->name, view.length, line.policy, column.budget, column.regime};
  for (const InapplicableCell& cell : view.report->not_applicable) {
    if (cell.key == key) return {"n/a", "", footnotes.mark("not applicable: " + cell.reason)};
  }
  return {"-"};
}

TableEntry subject_entry(const View& view) {
  return {show_task(*view.task, view.length),
          show_metric(*view.metric) + ", " + show_counts(view.counts())};
}

Table table_of(std::span<const View> views, const std::vector<CellKey>& columns) {
  const std::vector<Line> lines = lines_of(views, columns);
  std::vector<const Cell*> cells;
  for (const Line& line : lines) {
    cells.insert(cells.end(), line.cells.begin(), line.cells.end());
    if (const Cell* full = line.view->reference_of(*line.cells[0])) cells.push_back(full);
  }
  // With one policy a row is a task. With several, a task and its `full` are a heading.
  const bool one_policy =
      std::ranges::all_of(lines, [&](const Line& line) { return line.policy == lines[0].policy; });
  Table table{.title = (one_policy ? lines[0].cells[0]->key.shown_policy() : "Each policy") +
                       " minus full, by budget, with 95% intervals"};
  table.columns.push_back({{one_policy ? "task" : "policy"}, ColumnLayout::kStacked});
  if (one_policy) table.columns.push_back({{"full's score"}, ColumnLayout::kStacked});
  for (const CellKey& column : columns) {
    table.columns.push_back(
        {{column.budget ? show_budget(*column.budget) : "no budget", show_regime(column)},
         ColumnLayout::kStacked});
  }

  Footnotes footnotes(cells);
  const View* last = nullptr;
  for (const Line& line : lines) {
    TableRow& row = table.rows.emplace_back();
    const TableEntry subject = subject_entry(*line.view);
    const TableEntry full = full_entry(line, footnotes);
    row.entries = one_policy ? std::vector{subject, full}
                             : std::vector{TableEntry{line.cells[0]->key.shown_policy()}};
    if (!one_policy && line.view != last) {
      row.heading = fmt::format("{}: {}; {} scores {}{}", subject.text, subject.detail,
                                line.cells[0]->reference, beside(full.text, full.detail),
                                full.marks.empty() ? "" : ", note " + full.marks);
    }
    last = line.view;
    for (const CellKey& column : columns) row.entries.push_back(entry_at(line, column, footnotes));
  }
  table.notes = footnotes.notes();
  return table;
}

}  // namespace

std::vector<Table> budget_tables(std::span<const View> whole_views) {
  const std::vector<View> views = by_reference(whole_views);
  std::vector<CellKey> columns;
  for (const View& view : views) {
    for (const Cell* cell : view.cells) {
      if (is_compared(view, *cell)) add_new(columns, column_of(cell->key));
    }
  }
  std::sort(columns.begin(), columns.end(), is_shown_before);
  std::vector<Table> tables;
  // Evenly, so that five budgets give tables of three and two.
  for (size_t left = (columns.size() + kBudgetsAcross - 1) / kBudgetsAcross; left > 0; --left) {
    const auto end =
        columns.begin() + static_cast<std::ptrdiff_t>((columns.size() + left - 1) / left);
    tables.push_back(table_of(views, {columns.begin(), end}));
    columns.erase(columns.begin(), end);
  }
  return tables;
}

}  // namespace kvstress
