#include "reports/ranking.h"

#include <algorithm>

namespace kvstress {

MemoryMeasure ranking_measure(const View& view) { return measures_of(view.cells).back(); }

std::vector<RankedCell> rank_by_memory(const View& view) {
  const MemoryMeasure measure = ranking_measure(view);
  std::vector<RankedCell> ranked;
  for (const Cell* cell : view.cells) {
    const std::optional<ShownMemory> memory = memory_of(view, *cell, measure);
    if (memory && view.score(*cell) != nullptr && !cell->has_warning(WarningCode::kUpperBound)) {
      ranked.push_back({cell, *memory});
    }
  }
  // Where cells have other samples, their bytes do not compare. Their shares of `full` do.
  const bool by_ratio = std::all_of(ranked.begin(), ranked.end(), [](const RankedCell& entry) {
    return entry.memory.ratio.has_value();
  });
  // Less is better in both parts.
  const auto cost = [&](const RankedCell& entry) {
    const double value = view.score(*entry.cell)->score.value;
    return std::pair(by_ratio ? *entry.memory.ratio : entry.memory.bytes,
                     view.metric->higher_is_better ? -value : value);
  };
  std::stable_sort(ranked.begin(), ranked.end(),
                   [&](const RankedCell& a, const RankedCell& b) { return cost(a) < cost(b); });
  const RankedCell* best = nullptr;
  for (RankedCell& entry : ranked) {
    entry.is_best =
        best == nullptr || cost(entry).second < cost(*best).second || cost(entry) == cost(*best);
    if (entry.is_best) best = &entry;
  }
  return ranked;
}

}  // namespace kvstress
