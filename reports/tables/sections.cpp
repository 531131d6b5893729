#include "reports/tables/sections.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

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
