// Which tables a report has, and in what order.
#include "common/text.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {

TableSection run_section(const Report& report, const ReportOptions& options) {
  std::vector<std::string> settings;
  settings.reserve(report.settings.size());
  for (const auto& [name, value] : report.settings) {
    settings.push_back(join(std::vector{name, value}, ": "));
  }
  TableSection section{report.model_name, join(settings, "; "), report.all_warnings()};
  const std::vector<View> views = views_of(report, options);
  if (views.empty()) section.warnings.emplace_back("there are no scores to show");
  for (const View& view : views) {
    section.tables.push_back(options.by_memory ? ranking_table(view) : cell_table(view));
  }
  if (auto table = needle_table(report)) section.tables.push_back(std::move(*table));
  if (options.generation) {
    for (Table& table : generation_tables(report)) section.tables.push_back(std::move(table));
  }
  // Last, because the end is what a terminal leaves on the screen.
  for (Table& table : tasks_side_by_side(views)) section.tables.push_back(std::move(table));
  for (Table& table : effective_length_tables(report)) section.tables.push_back(std::move(table));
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
  comparison.tables = runs_side_by_side(runs, options);
  if (!comparison.tables.empty()) sections.push_back(std::move(comparison));
  return sections;
}

}  // namespace kvstress
