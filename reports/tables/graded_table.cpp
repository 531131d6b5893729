// The graded metrics of one task and length, side by side.
#include <fmt/format.h>

#include "common/lists.h"
#include "reports/tables/sections.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

struct GradedColumn {
  const char* metric;
  const char* head;
  const char* unit;
};
constexpr std::array kGradedColumns = {
    GradedColumn{kKlDivergence, "KL", "nats a token"},
    GradedColumn{kWorstTokenKl, "worst token", "nats"},
    GradedColumn{kTopTokenAgreement, "same top", "% of tokens"},
    GradedColumn{kSameReply, "same reply", "%"},
    GradedColumn{kAnswerLogprob, "answer_logprob", "others: vs full"}};

TableEntry graded_entry(const Cell& cell, const MetricDescription& metric) {
  const CellMetric* found = cell.find_metric(metric.name);
  if (found == nullptr) return {};
  if (metric.name == kAnswerLogprob && !cell.is_reference())
    return difference_entry(*found, metric.kind);
  // Against itself, `full` has nothing to show but a server's noise.
  const bool is_exact = cell.is_reference() && cell.evicted && metric.name != kAnswerLogprob;
  // There is no room for all intervals. `report --metric` has the others.
  const bool is_brief = metric.name == kWorstTokenKl || metric.name == kTopTokenAgreement;
  return {show_number(found->score.value, metric.kind),
          is_exact || is_brief ? "" : show_interval(found->score, metric.kind)};
}

std::optional<Table> graded_table(const TaskDescription& task, std::span<const Cell* const> cells) {
  Table table{.title = show_task(task, cells[0]->key.length) + ": graded metrics",
              .columns = {{{"policy"}}}};
  std::vector<const MetricDescription*> metrics;
  for (const auto& [name, head, unit] : kGradedColumns) {
    const MetricDescription* metric = task.find_metric(name);
    // The main metric has a table of its own.
    if (metric == nullptr || !metric->is_graded || metric == task.metrics.data()) continue;
    metrics.push_back(metric);
    table.columns.push_back({{head, unit}, ColumnLayout::kStacked});
  }
  if (metrics.empty()) return std::nullopt;
  table.columns.push_back({{"parts at", "token"}, ColumnLayout::kStacked});
  table.legend = {
      "Graded metrics follow full's reply through each cell's cache. The worst token is each "
      "reply's highest KL, averaged. Replies part at the median token, counted from 1."};

  table.columns.push_back({{"notes"}});
  Footnotes footnotes(cells);
  for (const Cell* cell : cells) {
    std::vector<TableEntry> entries = {{show_method(cell->key)}};
    for (const MetricDescription* metric : metrics) entries.push_back(graded_entry(*cell, *metric));
    entries.push_back({cell->median_parting ? fmt::format("{}", *cell->median_parting + 1) : ""});
    entries.push_back({.marks = footnotes.marks(*cell)});
    table.add_row(show_group(*cell), std::move(entries));
  }
  drop_empty_columns(table);
  table.notes = footnotes.notes();
  if (metrics[0]->name == kKlDivergence) note_kl_floor(table, cells);
  return table;
}

}  // namespace

void note_kl_floor(Table& table, std::span<const Cell* const> cells) {
  for (const Cell* cell : cells) {
    if (const std::optional<std::string> floor = show_kl_floor(*cell))
      table.notes.insert(table.notes.begin(), {"floor", *floor});
  }
}

std::vector<Table> graded_tables(const Report& report) {
  std::vector<Table> tables;
  for (const std::vector<const Cell*>& cells : cells_by_set(report)) {
    if (auto table = graded_table(report.task(cells[0]->key.task), cells))
      tables.push_back(std::move(*table));
  }
  return tables;
}

}  // namespace kvstress
