// A closer look at one cell of a sweep, which runs through the same steps as any other.
#pragma once

#include <functional>
#include <vector>

#include "engine/cache/sequence.h"
#include "engine/sweep/prompt.h"

namespace kvstress {

struct Inspection {
  // See Sequence::follow() and Sequence::pin(). Only pinning changes what the cell does.
  std::vector<Span> followed;
  std::vector<Span> pinned;
  // Kept besides what the policy needs, for a cell that makes no single cut.
  int recent_queries = 0;

  // Each may be unset. Turns count from 0.
  std::function<void(int turn, const Sequence&)> at_reply_start;
  std::function<void(int turn, const Sequence&, const Outcome& so_far)> at_reply_end;
};

}  // namespace kvstress
