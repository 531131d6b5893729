// The formats in which runs are shown. A new one is one file and one line in formats.cpp.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "records/run.h"
#include "reports/shown_prompt.h"

namespace kvstress {

struct ReportOptions {
  // Names, or "all". By default: a probe's main metric, and other tasks' metrics without slices.
  std::vector<std::string> metrics;
  // For `svg`: names from all_plot_kinds(). By default, all that have data.
  std::vector<std::string> plots;
  // For `latex`: a whole document, in place of tables to \input.
  bool standalone = false;
  // Names from table_kind_names(), in place of the usual tables.
  std::vector<std::string> tables;
  // Rank each task's cells by their measured bytes.
  bool by_memory = false;
  // Add tables of how the replies changed.
  bool generation = false;
  // For `table`: say how to read the columns.
  bool legend = false;
  // What cells are judged by, in place of five points.
  std::optional<double> max_drop;
  // How this program was started, for the commands that a report suggests.
  std::string program = "kvstress";
  // For `html`. Without it, the page shows no prompt.
  PromptFinder find_prompts;
};

struct ReportFormat {
  std::string_view name;
  std::string_view summary;
  bool needs_records;
  // Several runs are set side by side.
  std::string (*write)(std::span<const StoredRun> runs, const ReportOptions& options);
};

std::span<const ReportFormat> all_report_formats();
// An unknown name is an Error that lists the valid ones.
const ReportFormat& find_report_format(std::string_view name);

// Refuses options that the format has no use for.
void check_report_options(const ReportOptions& options, std::string_view format);

}  // namespace kvstress
