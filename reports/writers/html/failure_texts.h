// One failed sample as page.js draws it.
#pragma once

#include "common/json_fwd.h"
#include "reports/failed_samples.h"
#include "reports/shown_prompt.h"

namespace kvstress {

// Where they exceed about `bytes`, the longest lose their middles, and say how many characters.
Json pieces_json(std::span<const TextPiece> pieces, size_t bytes);

// All but its prompt.
Json failure_json(const FailedSample& failure, const MetricDescription& metric);

}  // namespace kvstress
