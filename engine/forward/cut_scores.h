// A view into a single cut, for `trace` and for comparisons with other implementations.
#pragma once

#include <span>
#include <vector>

#include "engine/forward/engine.h"

namespace kvstress {

// [layer][KV head][position]: the scores by which one cut of `tokens` to `budget` entries ranks
// them. An entry that stays whatever it scores, as a protected one does, has infinity.
std::vector<HostScores> cut_scores(Engine& engine, const Policy& policy, int budget,
                                   std::span<const int> tokens, const SampleMetadata& metadata,
                                   int question_tokens = 0);

}  // namespace kvstress
