#include "reports/tables/table.h"
#include <fmt/core.h>
#include <algorithm>
#include <array>
#include <utility>
#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// a to z, then aa, ab.
std::string letters(size_t index) {
  const std::string last(1, static_cast<char>('a' + index % 26));
  return index < 26 ? last : letters(index / 26 - 1) + last;
}

struct TableSource {
  const StoredRun& run;
  const Report& report;
  std::vector<View> views;
  std::vector<View> unaveraged;  // Those that no suite's table shows.
};

struct TableKind {
  std::string_view name;
  std::vector<Table> (*make)(const TableSource& source);
};

constexpr std::array kTableKinds = {
    TableKind{"suite", [](const TableSource& of) { return suite_tables(of.run); }},
    TableKind{"averages", [](const TableSource& of) { return average_tables(of.run); }},
    TableKind{"scores", [](const TableSource& of) { return cell_tables(of.views); }},
    TableKind{"memory", [](const TableSource& of) { return ranking_tables(of.views); }},
    TableKind{"budgets", [](const TableSource& of) { return budget_tables(of.views); }},
    TableKind{"graded", [](const TableSource& of) { return graded_tables(of.report); }},
    TableKind{"needles", [](const TableSource& of) { return needle_tables(of.views); }},
    TableKind{"generation", [](const TableSource& of) { return generation_tables(of.report); }},
    TableKind{"long-replies",
              [](const TableSource& of) {
                return of.views.empty() ? std::vector<Table>() : long_reply_tables(of.report);
              }},
    TableKind{"tasks", [](const TableSource& of) { return tasks_side_by_side(of.unaveraged); }},
    TableKind{"effective-length",
              [](const TableSource& of) { return effective_length_tables(of.run); }},
};
// The one kind that is made of several runs.
constexpr std::string_view kRunsTable = "runs";

std::vector<std::string> kinds_to_show(const ReportOptions& options) {
  if (!options.tables.empty()) return options.tables;
  std::vector<std::string> names = {"suite", options.by_memory ? "memory" : "scores", "graded",
                                    "needles", "long-replies"};
  if (options.generation) names.emplace_back("generation");
  // Last, because the end is what a terminal leaves on the screen.
  names.insert(names.end(), {"tasks", "effective-length", std::string(kRunsTable)});
  return names;
}

const SuiteScores* suite_of_view(const StoredRun& run, const View& view) {
  const auto found = std::ranges::find_if(run.conclusions.suites, [&](const SuiteScores& suite) {
    return suite.mean.tasks.size() > 1 && suite.mean.length == view.length &&
           find_named(suite.mean.tasks, view.task->name) != nullptr;
  });
  return found == run.conclusions.suites.end() ? nullptr : &*found;
}

TableSection run_section(const StoredRun& run, const ReportOptions& options, Detail detail) {
  const Report& report = run.report;
  TableSection section{report.model_name, show_settings(report.settings), report.all_warnings()};
  const std::vector<View> views = views_of(report, options);
  TableSource source{run, report, views, views};
  if (views.empty()) section.warnings.emplace_back("there are no scores to show");
  if (options.tables.empty() && options.metrics.empty()) {
    if (std::ranges::all_of(views, [&](const View& view) { return suite_of_view(run, view); }))
      source.unaveraged.clear();
    if (detail == Detail::kBrief && !options.by_memory) {
      std::erase_if(source.views, [&](const View& view) {
        const SuiteScores* suite = suite_of_view(run, view);
        return suite != nullptr && !suite->benchmark.empty();
      });
    }
  }
  for (const std::string& name : kinds_to_show(options)) {
    const TableKind* kind = find_named(kTableKinds, name);
    if (kind == nullptr) continue;  // kRunsTable.
    for (Table& table : kind->make(source)) section.tables.push_back(std::move(table));
  }
  return section;
}

}  // namespace

TableRow& Table::add_row(const std::string& group, std::vector<TableEntry> entries) {
  const bool is_new = std::exchange(last_group, group) != group;
  return rows.emplace_back(TableRow{is_new ? group : "", std::move(entries)});
}

Table table_with_columns(std::string title, const std::vector<std::string>& texts,
                         const std::vector<std::string>& numbers) {
  Table table{std::move(title)};
  for (const std::string& head : texts) table.columns.push_back({{head}, ColumnLayout::kText});
  for (const std::string& head : numbers) table.columns.push_back({{head}, ColumnLayout::kNumber});
  return table;
}

void drop_empty_columns(Table& table) {
  for (size_t column = table.columns.size(); column-- > 0;) {
    const auto is_empty = [&](const TableRow& row) {
      const TableEntry& entry = row.entries[column];
      return entry.text.empty() && entry.detail.empty() && entry.marks.empty();
    };
    if (!std::ranges::all_of(table.rows, is_empty)) continue;
    table.columns.erase(table.columns.begin() + column);
    for (TableRow& row : table.rows) row.entries.erase(row.entries.begin() + column);
  }
}

void add_engine_flags(Table& table, const Cell& cell) {
  if (!cell.cache || cell.cache->use.engine_flags.empty()) return;
  table.rows.back().entries[0].detail =
      cell.cache->use.engine + ": " + cell.cache->use.engine_flags;
  table.columns[0].layout = ColumnLayout::kStacked;
  table.columns[0].has_long_details = true;
}

TableEntry difference_entry(const CellMetric& metric, MetricKind kind) {
  if (!metric.vs_full) return {};
  const Interval& difference = metric.vs_full->difference;
  TableEntry entry{show_number(difference.value, kind, Sign::kAlways),
                   show_interval(difference, kind, Sign::kAlways)};
  if (metric.vs_full->n != metric.n)
    entry.detail = beside(entry.detail, fmt::format("n={}", metric.vs_full->n));
  return entry;
}

TableEntry memory_entry(const View& view, const Cell& cell, MemoryMeasure measure, bool name_type) {
  const std::optional<ShownMemory> memory = memory_of(view, cell, measure);
  if (!memory) return {"unknown"};
  TableEntry entry{memory->ratio ? show_ratio(*memory->ratio) : "", format_bytes(memory->bytes)};
  const std::string& type = cell.cache->use.number_type;
  // A long name would only crowd a row whose policy has it already.
  const bool is_repeated =
      type.size() > 8 && std::ranges::all_of(split(type, '/'), [&](const std::string& part) {
        return cell.key.shown_policy().find(part) != std::string::npos;
      });
  if (name_type && !type.empty() && !is_repeated) entry.detail += " " + type;
  return entry;
}

Footnotes::Footnotes(std::span<const Cell* const> cells) {
  if (cells.empty()) return;
  for (const CellWarning& warning : cells[0]->warnings) {
    const std::string message = warning.message(cells[0]->n);
    const auto has_it = [&](const Cell* cell) {
      return std::ranges::any_of(
          cell->warnings, [&](const auto& other) { return other.message(cell->n) == message; });
    };
    if (std::ranges::all_of(cells, has_it)) shared_.push_back(message);
  }
}

size_t Footnotes::index_of(const std::string& text) {
  for (size_t i = 0; i < marked_.size(); ++i) {
    if (marked_[i].text == text) return i;
  }
  marked_.push_back({text});
  return marked_.size() - 1;
}

std::string Footnotes::mark(const std::string& text) { return letters(index_of(text)); }

std::string Footnotes::marks(const Cell& cell) { return marks(std::vector{&cell}); }

std::string Footnotes::marks(std::span<const Cell* const> cells) {
  std::vector<CellWarning> warnings;
  for (const Cell* cell : cells) {
    for (const CellWarning& warning : cell->warnings) {
      if (holds(shared_, warning.message(cell->n))) continue;
      const auto known = std::ranges::find(warnings, warning.text, &CellWarning::text);
      if (known == warnings.end()) {
        warnings.push_back(warning);
      } else if (known->samples) {
        const int64_t sum = int64_t{*known->samples} + warning.samples.value_or(cell->n);
        known->samples = static_cast<int>(std::min<int64_t>(sum, INT32_MAX));
      }
    }
  }
  std::vector<std::string> all;
  for (const CellWarning& warning : warnings) {
    all.push_back(mark(warning.text));
    if (warning.samples) {
      all.back() += fmt::format("({})", *warning.samples);
      marked_[index_of(warning.text)].has_count = true;
    }
  }
  return join(all, ",");
}

std::vector<TableNote> Footnotes::notes() const {
  std::vector<TableNote> all;
  all.reserve(shared_.size() + marked_.size());
  for (const std::string& message : shared_) all.push_back({.text = message});
  for (size_t i = 0; i < marked_.size(); ++i) {
    const auto& [text, has_count] = marked_[i];
    all.push_back(has_count ? TableNote{letters(i) + "(N)", "on N samples, " + text}
                            : TableNote{letters(i), text});
  }
  return all;
}

// Which tables a report has, and in what order.

std::vector<std::string> table_kind_names() {
  std::vector<std::string> names = names_in(kTableKinds);
  names.emplace_back(kRunsTable);
  return names;
}

std::string legend_of(const std::vector<TableSection>& sections) {
  std::vector<std::string> sentences = {
      "Intervals are 95%, and differences from full are paired by sample."};
  for (const TableSection& section : sections) {
    for (const Table& table : section.tables) {
      for (const std::string& sentence : table.legend) add_new(sentences, sentence);
    }
  }
  return join(sentences, " ");
}

std::vector<TableSection> table_sections(std::span<const StoredRun> runs,
                                         const ReportOptions& options, Detail detail) {
  std::vector<TableSection> sections;
  TableSection comparison{.title = "Runs side by side"};
  const std::vector<std::string> labels = run_labels(runs);
  for (size_t i = 0; i < runs.size(); ++i) {
    sections.push_back(run_section(runs[i], options, detail));
    if (labels[i] != runs[i].report.model_name) sections.back().title += " (" + labels[i] + ")";
    for (const std::string& warning : runs[i].report.all_warnings()) {
      comparison.warnings.push_back(labels[i] + ": " + warning);
    }
  }
  if (holds(kinds_to_show(options), kRunsTable)) {
    comparison.tables = runs_side_by_side(runs, options);
  }
  if (!comparison.tables.empty()) sections.push_back(std::move(comparison));
  if (options.tables.empty()) return sections;
  std::erase_if(sections, [](const TableSection& section) { return section.tables.empty(); });
  if (sections.empty()) {
    throw Error(
        "there is no table of the kind {}: `budgets` needs full and another cell, `graded` a run "
        "with --metrics, `suite` several tasks' main accuracies, `needles` a "
        "compressed cell of a probe, `generation` replies, `long-replies` thoughts or a high cap, "
        "`tasks` several tasks or lengths, `effective-length` several of RULER's, and `runs` "
        "several runs of one task",
        join(options.tables, " or "));
  }
  return sections;
}

}  // namespace kvstress
