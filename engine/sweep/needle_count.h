// Counts what a sequence still holds of the needles that a reply is asked about.
#pragma once

#include "engine/cache/sequence.h"
#include "engine/sweep/prompt.h"

namespace kvstress {

// Each fills its part of Outcome::needles, for the needles of this turn.
void count_needles_at_start(const Prompt& prompt, int turn, const Sequence& sequence,
                            Outcome& outcome);
void count_needles_at_end(const Prompt& prompt, int turn, const Sequence& sequence,
                          Outcome& outcome);

}  // namespace kvstress
