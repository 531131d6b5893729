// The tables that a paper prints: methods as rows, and tasks or budgets as columns.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "common/lists.h"
#include "common/text.h"
#include "records/references.h"
#include "reports/tables/sections.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr const char* kBoldLegend =
    "A score is bold if the samples show that it beats all its rivals: the methods at the same "
    "budget (and cache type, unless in bytes), and those without a budget that take no more "
    "memory.";

constexpr const char* kBoardMemoryLegend =
    "Memory is measured, as a multiple of full's. A mean is over the reply's steps, so it grows "
    "with the reply, and counts only the state that a method still holds then.";

// `parts` are those that a table shows beside `board`.
std::vector<std::string> board_legend(const Scoreboard& board, std::span<const Scoreboard> parts) {
  const auto is_tested = [](const Scoreboard& one) { return !one.best.empty(); };
  if (is_tested(board)) {
    return {kBoldLegend, "Where none is bold, they show no winner.", kBoardMemoryLegend};
  }
  if (std::ranges::any_of(parts, is_tested))
    return {kBoldLegend, "The average was not tested for a winner.", kBoardMemoryLegend};
  return {"No test for a winner could be made.", kBoardMemoryLegend};
}

// The cells behind a board, with each warning where it belongs: under the table if all have it, on
// a column if all of a task have it, and otherwise on a row.
class BoardCells {
 public:
  BoardCells(const Report& report, const Scoreboard& board, MemoryMeasure measure) {
    for (const Cell* cell : cells_on(report, board)) {
      if (cell->key.regime && measure_of(*cell->key.regime) != measure) continue;
      for (CellWarning& warning : cells_.emplace_back(*cell).warnings) {
        // Their figures differ from cell to cell, and would each make a note.
        if (warning.code == WarningCode::kTies)
          warning.text = "ties decided a tenth or more of the evictions";
        if (warning.code == WarningCode::kTask)
          warning.text = TaskWarning::parse(warning.text).text;
        std::erase(warning.text, '`');
        if (warning.code == WarningCode::kPartialSplit) warning.text = "partial split";
      }
    }
    count_common_warnings();
    for (Cell& cell : cells_) {
      for (CellWarning& warning : cell.warnings) {
        if (std::exchange(warning.samples, std::nullopt))
          warning.text = "on some samples, " + warning.text;
      }
      all.push_back(&cell);
      by_task_[cell.key.task].push_back(&cell);
      for (const CellWarning& warning : cell.warnings) ++counts_[{cell.key.task, warning.text}];
    }
  }

  std::vector<const Cell*> of(const CellKey& method) const {
    std::vector<const Cell*> own = all;
    std::erase_if(own, [&](const Cell* cell) { return method_of(cell->key) != method_of(method); });
    return own;
  }

  // The warnings of these cells that all of their task share, or else those that not all do.
  std::string marks(std::span<const Cell* const> cells, bool shared, Footnotes& footnotes) const {
    Cell joined{.n = 1};
    for (const Cell* cell : cells) {
      for (const CellWarning& warning : cell->warnings) {
        const size_t count = counts_.at({cell->key.task, warning.text});
        if ((count == by_task_.at(cell->key.task).size()) == shared)
          add_new(joined.warnings, warning);
      }
    }
    return footnotes.marks(joined);
  }

  std::string marks(const Scoreboard& part, Footnotes& footnotes) const {
    std::vector<const Cell*> own = all;
    std::erase_if(own, [&](const Cell* cell) { return !find_named(part.tasks, cell->key.task); });
    return marks(own, true, footnotes);
  }

  std::vector<TableNote> notes(const Footnotes& footnotes) const {
    std::vector<TableNote> notes = footnotes.notes();
    notes.insert(notes.end(), common_.begin(), common_.end());
    return notes;
  }

  std::vector<const Cell*> all;

 private:
  // A mark on nearly every row would tell nothing, so such a warning is said once, with its count.
  void count_common_warnings() {
    constexpr size_t kFewestRows = 4;
    std::set<CellKey> methods;
    int64_t samples = 0;
    std::map<std::string, std::pair<std::set<CellKey>, int64_t>> concerned;
    for (const Cell& cell : cells_) {
      methods.insert(method_of(cell.key));
      samples += cell.n;
      for (const CellWarning& warning : cell.warnings) {
        if (warning.code != WarningCode::kHitCap && warning.code != WarningCode::kSample) continue;
        concerned[warning.text].first.insert(method_of(cell.key));
        concerned[warning.text].second += warning.samples.value_or(cell.n);
      }
    }
    for (const auto& entry : concerned) {
      const auto& [rows, count] = entry.second;
      if (rows.size() < kFewestRows || 4 * rows.size() < 3 * methods.size()) continue;
      common_.push_back(
          {"", fmt::format("on {} of all {} samples, {}", count, samples, entry.first)});
      for (Cell& cell : cells_)
        std::erase_if(cell.warnings,
                      [&](const CellWarning& one) { return one.text == entry.first; });
    }
  }

  std::vector<TableNote> common_;
  std::vector<Cell> cells_;
  std::map<std::string, std::vector<const Cell*>> by_task_;
  std::map<std::pair<std::string, std::string>, size_t> counts_;
};

std::string memory_text(const MethodScore* score, MemoryMeasure measure) {
  if (score == nullptr) return "-";
  const std::optional<ShownMemory>& memory = memory_of(*score, measure);
  return !memory         ? "unknown"
         : memory->ratio ? show_ratio(*memory->ratio)
                         : format_bytes(memory->bytes);
}

TableEntry board_entry(const Scoreboard& board, const CellKey& method, MetricKind kind) {
  const MethodScore* score = board.find(method);
  if (score == nullptr) return {"-"};
  return {.text = show_number(score->value, kind),
          .bold = board.is_shown_best(method),
          .cell = board.tasks.size() == 1 ? std::optional(score->method) : std::nullopt};
}

TableEntry versus_entry(const MethodScore* score, MetricKind kind) {
  if (score == nullptr || !score->vs_full) return {};
  return {show_number(score->vs_full->value, kind, Sign::kAlways),
          show_interval(*score->vs_full, kind, Sign::kAlways)};
}

// The reader's own methods come last, as in a paper.
std::vector<CellKey> methods_in_order(const Report& report, const BoardCells& cells,
                                      bool by_budget) {
  const std::vector<std::string> own = own_policies(report);
  const auto as_row = [&](const CellKey& key) {
    const Cell& cell = *cells.of(key)[0];
    return Cell{.key = {.policy = cell.is_reference() ? key.policy : "",
                        .budget = by_budget ? key.budget : std::nullopt,
                        .regime = key.regime},
                .reference = cell.reference};
  };
  std::vector<CellKey> methods = methods_of(cells.all);
  std::ranges::stable_sort(methods, {}, [&](const CellKey& key) {
    return std::pair(holds(own, key.policy), ascii_lower(key.shown_policy()));
  });
  std::vector<std::pair<Cell, CellKey>> rows =
      list_of(methods, [&](const CellKey& key) { return std::pair(as_row(key), key); });
  std::ranges::stable_sort(rows, is_listed_before, &std::pair<Cell, CellKey>::first);
  return list_of(rows, [](const auto& row) { return row.second; });
}

// As papers shorten them.
TableEntry part_head(const Report& report, const SuiteScores& suite, const Scoreboard& part,
                     Footnotes& footnotes) {
  constexpr size_t kLongestHead = 20;
  static const std::map<std::string, std::string> kShort = {{"niah_single_1", "S1"},
                                                            {"niah_single_2", "S2"},
                                                            {"niah_single_3", "S3"},
                                                            {"niah_multikey_1", "MK1"},
                                                            {"niah_multikey_2", "MK2"},
                                                            {"niah_multikey_3", "MK3"},
                                                            {"niah_multivalue", "MV"},
                                                            {"niah_multiquery", "MQ"},
                                                            {"vt", "VT"},
                                                            {"cwe", "CWE"},
                                                            {"fwe", "FWE"},
                                                            {"qa_1", "QA1"},
                                                            {"qa_2", "QA2"}};
  if (!part.name.empty()) return {part.name};
  const TaskDescription& task = report.task(part.tasks[0].name);
  const std::string base = TaskTraits(task.name).base;
  if (!task.labels.task.empty()) return {task.labels.task};
  if (!suite.benchmark.empty()) return {kShort.contains(base) ? kShort.at(base) : base};
  if (task.name.size() <= kLongestHead) return {task.name};
  return {.text = base, .marks = footnotes.mark(task.name)};
}

void describe_suite(Table& table, const Report& report, const SuiteScores& suite) {
  const Scoreboard& mean = suite.mean;
  if (suite.is_whole && suite.benchmark == "LongBench") {
    table.legend.emplace_back(
        "LongBench's average is the mean of its six categories; Task mean is that of its 16 "
        "tasks.");
  } else if (!suite.is_whole && !suite.benchmark.empty()) {
    table.notes.push_back({"", fmt::format("this is not {}'s average, which takes all its {} tasks",
                                           suite.benchmark, suite.official_tasks)});
  }
  if (suite.is_subset) {
    table.notes.push_back(
        {"", fmt::format("{}'s own figures take every item of a task", suite.benchmark)});
  }
  if (report.task(mean.tasks[0].name).metrics[0].is_anytime) {
    table.notes.push_back({"",
                           "cells stopped once they were decided, which biases an average and "
                           "leaves it no interval"});
  }
}

std::string title_of(const std::string& subject, const BoardCells& cells) {
  return fmt::format("{}, {} a task", capitalised(subject), show_counts(cells.all));
}

Table suite_table(const Report& report, const SuiteScores& suite, MemoryMeasure measure) {
  constexpr MetricKind kKind = MetricKind::kBoundedMean;
  const BoardCells cells(report, suite.mean, measure);
  Footnotes footnotes(cells.all);
  Table table{.title = title_of(show_suite(suite), cells) + " (%)", .is_summary = true};
  table.columns = {{{"method"}}, {{to_string(measure) + " memory"}, ColumnLayout::kNumber}};
  for (const Scoreboard& part : suite.parts) {
    TableEntry head = part_head(report, suite, part, footnotes);
    const std::string marks = cells.marks(part, footnotes);
    head.marks += (head.marks.empty() || marks.empty() ? "" : ",") + marks;
    table.columns.push_back({head, ColumnLayout::kNumber});
  }
  table.columns.push_back({{suite.is_whole ? "Avg" : "Mean"}, ColumnLayout::kNumber});
  table.columns.push_back({{"vs full", "[95% CI]"}, ColumnLayout::kNumber});
  for (const CellKey& method : methods_in_order(report, cells, /*by_budget=*/true)) {
    const std::vector<const Cell*> own = cells.of(method);
    const MethodScore* mean = suite.mean.find(method);
    std::vector<TableEntry> entries = {
        {.text = method.shown_policy(), .marks = cells.marks(own, false, footnotes)},
        {memory_text(mean, measure)}};
    for (const Scoreboard& part : suite.parts) entries.push_back(board_entry(part, method, kKind));
    entries.push_back(board_entry(suite.mean, method, kKind));
    if (mean == nullptr)
      entries.back().marks = footnotes.mark("it lacks a task, so it has no mean");
    entries.push_back(versus_entry(mean, kKind));
    const std::string budget = method.budget ? "budget " + show_budget(*method.budget) + ", " : "";
    table.add_row(budget + show_group(*own[0]), std::move(entries));
  }
  if (std::ranges::all_of(table.rows,
                          [](const TableRow& row) { return row.entries.back().text.empty(); })) {
    table.columns.pop_back();
    for (TableRow& row : table.rows) row.entries.pop_back();
  }
  table.notes = cells.notes(footnotes);
  table.legend = board_legend(suite.mean, suite.parts);
  if (suite.benchmark == "RULER")
    table.legend.emplace_back(
        "S, MK, MV and MQ are the single, multikey, multivalue and multiquery needles.");
  describe_suite(table, report, suite);
  return table;
}

Table average_table(const Report& report, const NamedBoard& named, MemoryMeasure measure) {
  const Scoreboard& board = *named.board;
  const MetricDescription& metric = *report.task(board.tasks[0].name).find_metric(board.metric);
  const BoardCells cells(report, board, measure);
  Footnotes footnotes(cells.all);
  Table table{.title = fmt::format(
                  "{}: {} by budget, with {} memory in brackets and the difference "
                  "from full below",
                  named.suite != nullptr ? title_of(named.name, cells)
                                         : named.name + ", " + show_counts(cells.all),
                  named.suite != nullptr ? "score (%)" : show_metric(metric), to_string(measure)),
              .is_summary = true};
  const std::vector<CellKey> methods = methods_in_order(report, cells, /*by_budget=*/false);
  std::vector<CellKey> budgets;
  for (const CellKey& method : methods) add_new(budgets, CellKey{.budget = method.budget});
  std::ranges::sort(budgets, is_shown_before);
  table.columns = {
      {{.text = "method", .marks = cells.marks(board, footnotes)}, ColumnLayout::kStacked}};
  for (const CellKey& column : budgets) {
    table.columns.push_back(
        {{column.budget ? show_budget(*column.budget) : "no budget"}, ColumnLayout::kStacked});
  }
  const auto row_of = [](const CellKey& key) { return std::tie(key.policy, key.regime); };
  for (const std::vector<CellKey>& row : group_by(methods, row_of)) {
    std::vector<TableEntry> entries(table.columns.size());
    entries[0].text = row[0].shown_policy();
    for (const CellKey& method : row) {
      const auto column = std::ranges::find(budgets, method.budget, &CellKey::budget);
      TableEntry& entry = entries[1 + (column - budgets.begin())] =
          board_entry(board, method, metric.kind);
      entry.marks = cells.marks(cells.of(method), false, footnotes);
      const MethodScore* score = board.find(method);
      if (score == nullptr) continue;
      entry.text += fmt::format(" ({})", memory_text(score, measure));
      const TableEntry versus = versus_entry(score, metric.kind);
      entry.detail = beside(versus.text, versus.detail);
    }
    table.add_row(show_group(*cells.of(row[0])[0]), std::move(entries));
  }
  table.notes = cells.notes(footnotes);
  table.legend = board_legend(board, {});
  if (named.suite != nullptr) describe_suite(table, report, *named.suite);
  return table;
}

}  // namespace

std::vector<Table> suite_tables(const StoredRun& run) {
  std::vector<Table> tables;
  for (const SuiteScores& suite : run.conclusions.suites) {
    if (suite.mean.tasks.size() < 2) continue;
    for (const MemoryMeasure measure : measures_of(cells_on(run.report, suite.mean)))
      tables.push_back(suite_table(run.report, suite, measure));
  }
  return tables;
}

std::vector<Table> average_tables(const StoredRun& run) {
  std::vector<Table> tables;
  for (const NamedBoard& named : leading_boards(run.report, run.conclusions)) {
    for (const MemoryMeasure measure : measures_of(cells_on(run.report, *named.board)))
      tables.push_back(average_table(run.report, named, measure));
  }
  return tables;
}

}  // namespace kvstress
