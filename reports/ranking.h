// Cells at equal memory: "4 bits at 100%" beside "f16 at 25%".
#pragma once

#include <vector>

#include "reports/memory_measure.h"

namespace kvstress {

struct RankedCell {
  const Cell* cell;
  ShownMemory memory;
  // No other ranked cell scores better with no more bytes, or as well with fewer.
  bool is_best = false;
};

// The one measure by which all the view's cells are ranked: the mean, if any is cut once.
MemoryMeasure ranking_measure(const View& view);

// Of a view with one reference. By rising bytes, and then falling quality. Left out are cells
// without the view's metric or known bytes, and upper bounds, which nobody could deploy.
std::vector<RankedCell> rank_by_memory(const View& view);

}  // namespace kvstress
