// What every script of a sweep does with the engine's results.
#pragma once

#include "engine/forward/engine.h"
#include "engine/sweep/prompt.h"

namespace kvstress {

// Counts one more of the sequences that a cell ends in. The peaks and the evictions are the highest
// among them; the means are left to the caller.
void record_peaks(Outcome& outcome, const Policy& policy, const CacheUsage& usage);

// Throws an Error that names the prompt.
void require_finite(const Prediction& prediction, const Prompt& prompt, const Policy& policy);

}  // namespace kvstress
