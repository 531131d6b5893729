// Which tables a report has, and in what order.
#include <array>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

struct TableSource {
  const Report& report;
  std::vector<View> views;
};

struct TableKind {
  std::string_view name;
  std::vector<Table> (*make)(const TableSource& source);
};

constexpr std::array kTableKinds = {
    TableKind{"scores", [](const TableSource& of) { return cell_tables(of.views); }},
    TableKind{"memory", [](const TableSource& of) { return ranking_tables(of.views); }},
    TableKind{"budgets", [](const TableSource& of) { return budget_tables(of.views); }},
    TableKind{"needles", [](const TableSource& of) { return needle_tables(of.report); }},
    TableKind{"generation", [](const TableSource& of) { return generation_tables(of.report); }},
    TableKind{"tasks", [](const TableSource& of) { return tasks_side_by_side(of.views); }},
    TableKind{"effective-length",
              [](const TableSource& of) { return effective_length_tables(of.report); }},
};
// The one kind that is made of several runs.
constexpr std::string_view kRunsTable = "runs";

std::vector<std::string> kinds_to_show(const ReportOptions& options) {
  if (!options.tables.empty()) return options.tables;
  std::vector<std::string> names = {options.by_memory ? "memory" : "scores", "needles"};
  if (options.generation) names.emplace_back("generation");
  // Last, because the end is what a terminal leaves on the screen.
  names.insert(names.end(), {"tasks", "effective-length", std::string(kRunsTable)});
  return names;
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

TableSection run_section(const Report& report, const ReportOptions& options) {
  std::vector<std::string> settings;
  settings.reserve(report.settings.size());
  for (const auto& [name, value] : report.settings) {
    settings.push_back(join(std::vector{name, value}, ": "));
  }
  TableSection section{report.model_name, join(settings, "; "), report.all_warnings()};
  const TableSource source{report, views_of(report, options)};
  if (source.views.empty()) section.warnings.emplace_back("there are no scores to show");
  for (const std::string& name : kinds_to_show(options)) {
    for (const TableKind& kind : kTableKinds) {
      if (kind.name != name) continue;
      for (Table& table : kind.make(source)) section.tables.push_back(std::move(table));
    }
  }
  return section;
}

std::vector<TableSection> table_sections(std::span<const StoredRun> runs,
                                         const ReportOptions& options) {
  std::vector<TableSection> sections;
  TableSection comparison{.title = "Runs side by side"};
  const std::vector<std::string> labels = run_labels(runs);
  for (size_t i = 0; i < runs.size(); ++i) {
    sections.push_back(run_section(runs[i].report, options));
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
        "there is no table of the kind {}: `budgets` needs full and another cell, `needles` a "
        "compressed cell of a probe, `generation` replies, `tasks` several tasks or lengths, "
        "`effective-length` several of RULER's, and `runs` several runs of one task",
        join(options.tables, " or "));
  }
  return sections;
}

}  // namespace kvstress
