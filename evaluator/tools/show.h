// Opens stored runs or findings, chooses cells, judges them and hands them to a format.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reports/formats.h"

namespace kvstress {

// An empty list chooses all. A name that matches no cell of any run is an Error. A chosen cell
// keeps its `full`, and one with no budget or regime is not left out for that.
struct CellChoice {
  // Names, labels or suites. `uuid` also matches `uuid:depth=0.5`. Each may give a new `label=`.
  std::vector<std::string> tasks;
  // Likewise, but `h2o` matches `h2o:sinks=0` only if no policy is just `h2o`.
  std::vector<std::string> policies;
  std::vector<int> lengths;
  std::vector<std::string> budgets;
  std::vector<Regime> regimes;

  bool is_all() const {
    return tasks.empty() && policies.empty() && lengths.empty() && budgets.empty() &&
           regimes.empty();
  }
};

enum class Reading {
  kCells,      // report.json alone.
  kForAnswer,  // Also the records, unless they are damaged or too many.
  kAll,        // Also the findings. Damaged records are an Error.
};

// With their conclusions, as far as what was read allows.
std::vector<StoredRun> open_runs(std::span<const std::string> paths, const ReportOptions& options,
                                 const CellChoice& choice = {},
                                 Reading reading = Reading::kForAnswer);

// What `report` prints. The paths are all runs, or all findings.
std::string show_stored(std::span<const std::string> paths, std::string_view format,
                        const ReportOptions& options, const CellChoice& choice = {});

// What a command that has made a run ends with: its tables, and then the answer.
std::string show_result(const std::filesystem::path& folder, const ReportOptions& options = {});

}  // namespace kvstress
