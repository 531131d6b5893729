// The formats in which runs are shown. A new one is one file and one line in formats.cpp.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "records/run.h"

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

// The `table` format of one run: plain text within 100 columns, with the settings above it.
std::string terminal_table(const Report& report);

// What `report` prints. The paths are all runs, or all findings. With `tasks`, a run's other tasks
// are left out.
std::string show_stored(std::span<const std::string> paths, std::string_view format,
                        const ReportOptions& options, const std::vector<std::string>& tasks = {});

}  // namespace kvstress
