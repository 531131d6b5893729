// A sample's needles on their way into a sweep, and their survival on the way out.
#pragma once

#include "engine/sweep/prompt.h"
#include "records/sample_record.h"
#include "tasks/sample.h"

namespace kvstress {

// Those that the main metric depends on. A conversation's first reply is only its control.
std::vector<AskedNeedle> asked_needles(const Sample& sample);

// Nothing, without a needle. `held` is as long as `needles`.
std::optional<NeedleSurvival> survival_of(std::span<const AskedNeedle> needles,
                                          std::span<const NeedleHeld> held);

}  // namespace kvstress
