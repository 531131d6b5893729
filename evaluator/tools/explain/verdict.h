// What the runs of one sample allow to be said of its failure.
#pragma once

#include <optional>

#include "records/findings/explanation.h"

namespace kvstress {

struct TrialScore {
  double score = 0;
  bool kept_needle = true;  // Every entry of it, to the reply's end.
};

// The last two are missing where the cell has no budget. The control may be missing alone.
inline ExplainedCause judge_trials(double of_full, TrialScore cell,
                                   std::optional<TrialScore> shielded,
                                   std::optional<TrialScore> control) {
  if (cell.score == 1) return ExplainedCause::kNoFailure;
  if (cell.score >= of_full) return ExplainedCause::kFailsUncompressed;
  if (!shielded || cell.kept_needle) return ExplainedCause::kNeedleKept;
  if (shielded->score >= of_full) {
    return control && control->score >= of_full ? ExplainedCause::kRestoredByControlToo
                                                : ExplainedCause::kRestored;
  }
  if (shielded->score > cell.score) return ExplainedCause::kImproved;
  return shielded->kept_needle ? ExplainedCause::kNotRestored : ExplainedCause::kNoRoom;
}

}  // namespace kvstress
