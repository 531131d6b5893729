// Peak or mean: the figure by which a table's or a plot's cells state their memory. It is the same
// for all of them, since a mean beside a peak would pass for a saving.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "reports/views.h"

namespace kvstress {

enum class MemoryMeasure { kPeak, kMean };

std::string to_string(MemoryMeasure measure);
// The peak where a budget always holds. A single cut saves nothing before it, so there the mean.
// So too without a regime.
MemoryMeasure measure_of(std::optional<Regime> regime);
// That of the cell's `shown_bytes` and `ratio_to_full`.
MemoryMeasure stored_measure(const Cell& cell);
// Those that the cells' regimes call for: one, or the peak and then the mean.
std::vector<MemoryMeasure> measures_of(std::span<const Cell* const> cells);
// Without the cells whose regimes call for the other measure, and a reference that had only those.
View with_measure(View view, MemoryMeasure measure);

std::optional<ShownMemory> memory_of(const View& view, const Cell& cell, MemoryMeasure measure);

inline const std::optional<ShownMemory>& memory_of(const MethodScore& score,
                                                   MemoryMeasure measure) {
  return measure == MemoryMeasure::kPeak ? score.peak : score.mean;
}

// "bf16", or "bf16 or f32": the number types of the references among these cells. May be empty.
std::string reference_types(std::span<const Cell* const> cells);

// Cells at equal memory: "4 bits at 100%" beside "f16 at 25%".
struct RankedCell {
  const Cell* cell;
  ShownMemory memory;
  // No other ranked cell scores better with no more bytes, or as well with fewer.
  bool is_best = false;
};

// The one measure by which all the view's cells are ranked: the mean, if any is cut once.
MemoryMeasure ranking_measure(const View& view);

// Of a view with one reference. By rising bytes, and then falling quality. Left out are cells
// without the view's metric or a size that compares, and upper bounds, which nobody could deploy.
std::vector<RankedCell> rank_by_memory(const View& view);

}  // namespace kvstress
