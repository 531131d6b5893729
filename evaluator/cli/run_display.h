// A run's progress on standard error.
#pragma once

#include "common/progress.h"
#include "evaluator/run/run.h"

namespace kvstress {

// On a terminal, a bar with the scores so far under it. Elsewhere, one plain line now and then.
class RunDisplay {
 public:
  ~RunDisplay() { clear(); }

  void show(const RunProgress& progress);
  void message(std::string_view text);
  void clear();

 private:
  ProgressLine line_;
  bool rich_ = is_rich_terminal(stderr);
  std::string rows_on_screen_;
};

}  // namespace kvstress
