// Which tables a report has, and in what order.
#include <fmt/core.h>

#include <algorithm>

#include "common/lists.h"
#include "common/text.h"
#include "reports/tables/table.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

std::optional<std::string> setting_of(const Report& report, std::string_view name) {
  for (const ShownSetting& setting : report.settings) {
    if (setting.name == name) return setting.value;
  }
  return std::nullopt;
}

// What makes the scores of two runs differ besides the model and the compression.
std::vector<std::string> sample_differences(const Report& a, const Report& b) {
  std::vector<std::string> found;
  const auto note = [&](std::string_view what, const auto& one, const auto& other) {
    if (one != other) add_new(found, fmt::format("{} {} and {}", what, one, other));
  };
  for (const Cell& cell : a.cells) {
    const auto twin = std::find_if(b.cells.begin(), b.cells.end(), [&](const Cell& other) {
      return other.key.task == cell.key.task && other.key.length == cell.key.length;
    });
    if (twin == b.cells.end()) continue;
    const auto seeds = std::pair(setting_of(a, "seed"), setting_of(b, "seed"));
    if (seeds.first && seeds.second) note("seed", *seeds.first, *seeds.second);
    const TaskDescription& one = a.task(cell.key.task);
    const TaskDescription& other = b.task(cell.key.task);
    if (!one.data_digest.empty() && !other.data_digest.empty() &&
        one.data_digest != other.data_digest) {
      add_new(found, (one.is_probe ? "other filler for " : "other data for ") + one.name);
    }
    note(one.name + " with fewshot", one.fewshot, other.fewshot);
    // An unfinished run has a warning of its own, and cells of many sizes.
    if (a.finished && b.finished) note(one.name + " with n =", cell.n, twin->n);
  }
  return found;
}

}  // namespace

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
    // Only against the first run that differs, so that many runs give few warnings.
    for (size_t earlier = 0; earlier < i; ++earlier) {
      const std::vector<std::string> found =
          sample_differences(runs[earlier].report, runs[i].report);
      if (found.empty()) continue;
      comparison.warnings.push_back(fmt::format("{} and {} did not see the same samples: {}",
                                                labels[earlier], labels[i], join(found, "; ")));
      break;
    }
  }
  comparison.tables = runs_side_by_side(runs, options);
  if (!comparison.tables.empty()) sections.push_back(std::move(comparison));
  return sections;
}

}  // namespace kvstress
