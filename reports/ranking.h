// Cells at equal memory: "4 bits at 100%" beside "f16 at 25%".
#pragma once

#include <optional>
#include <vector>

#include "reports/views.h"

namespace kvstress {

struct RankedCell {
  const Cell* cell;
  // No other ranked cell scores better with no more bytes, or as well with fewer.
  bool is_best = false;
};

// By rising bytes, and then falling quality. Left out are cells without the view's metric or known
// bytes, and upper bounds, which nobody could deploy.
std::vector<RankedCell> rank_by_memory(const View& view);

// The cell's memory as a multiple of what `full` would take in 16 bits, as models are served.
// Against an f32 cache, every method would seem to save twice as much.
std::optional<double> ratio_to_16_bits(const View& view, const Cell& cell);

}  // namespace kvstress
