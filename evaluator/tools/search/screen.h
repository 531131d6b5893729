// The screening of one rung: a sequential test that ends as soon as its outcome is settled.
#pragma once

#include "evaluator/tools/search/boundary.h"

namespace kvstress {

// Fixed before any sample is seen, as the error rate requires.
struct ScreenSchedule {
  ScreenSchedule(const Ladder& ladder, double max_drop);

  std::vector<int> looks;   // The numbers of samples at which a rung may be cleared.
  std::vector<int> pauses;  // Those at which it may be given up. They include the looks.
};

class RungScreen {
 public:
  // All but the cell must outlive this.
  RungScreen(CellKey cell, const Ladder& ladder, const ScreenSchedule& schedule,
             const Limits& limits);

  Screening state() const { return rung_.screening; }
  bool looks_doubtful() const { return looks_doubtful_; }
  // These two are for an open rung: the samples up to its next pause, and taking them in.
  SampleRange wanted() const;
  void advance(const RecordSource& source);
  const Rung& result() const { return rung_; }

 private:
  Screening decide();
  bool could_still_clear() const;

  const Ladder* ladder_;
  const ScreenSchedule* schedule_;
  const Limits* limits_;
  Rung rung_;
  Evidence evidence_;
  bool looks_doubtful_ = false;
};

}  // namespace kvstress
