// The parts of a run's page that work together: cells to click, and the list of their failures.
#pragma once

#include <map>
#include <span>
#include <string>

#include "records/conclusions.h"
#include "records/run.h"
#include "reports/formats.h"

namespace kvstress {

// page.css and page.js, which the build embeds. Neither holds anything from a run.
std::string_view page_style();
std::string_view page_script();

// A class of page.css.
constexpr const char* style_of(Standing standing) {
  return std::array{"loses", "safe", "needs-samples", "unknown"}.at(static_cast<size_t>(standing));
}

// The page numbers its cells from 0, run after run.
class CellNumbers {
 public:
  explicit CellNumbers(std::span<const StoredRun> runs);

  // `html` as a button that lists the cell's failures, or as it is if the run lacks that cell.
  std::string button(size_t run, const CellKey& cell, const std::string& html,
                     std::string_view attributes = "") const;

 private:
  std::map<std::pair<size_t, CellKey>, size_t> numbers_;
};

// Every cell's main score, coloured by its verdict.
std::string cell_grids_html(std::span<const StoredRun> runs, const CellNumbers& numbers);

struct FailureList {
  std::string html;      // The empty panel, and the data from which the script fills it.
  std::string contents;  // What the page thereby holds and lacks, in plain text.
};

FailureList failure_list(std::span<const StoredRun> runs, const ReportOptions& options);

}  // namespace kvstress
