// What is shown of a run before its table: its progress, or the estimate of a dry run.
#pragma once

#include "common/progress.h"
#include "evaluator/run/run.h"

namespace kvstress {

// On a terminal, a bar with the table so far under it. Elsewhere, one plain line now and then.
class RunDisplay {
 public:
  ~RunDisplay() { clear(); }

  // It shows the run here, and stops it in good order on a signal.
  RunObserver observer();
  void show(const RunProgress& progress);
  void message(std::string_view text);
  void clear();

 private:
  // The run's cells, as lately as summarising them takes little of its time.
  const std::vector<Cell>& cells_of(const Run& run);

  ProgressLine line_;
  bool rich_ = is_rich_terminal(stderr);
  bool is_working_ = false;
  std::vector<Cell> cells_;
  int64_t records_in_cells_ = 0;
  std::chrono::steady_clock::time_point next_summary_;
};

std::string estimate_text(const RunEstimate& estimate);

}  // namespace kvstress
