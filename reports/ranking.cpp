#include "reports/ranking.h"

#include <algorithm>

#include "common/number_type.h"

namespace kvstress {

std::vector<RankedCell> rank_by_memory(const View& view) {
  std::vector<RankedCell> ranked;
  for (const Cell* cell : view.cells) {
    if (cell->cache && view.score(*cell) != nullptr && !cell->key.is_upper_bound()) {
      ranked.push_back({cell});
    }
  }
  // Where items differ in length, the longest one's peak and the mean of all do not compare. Their
  // shares of `full` do.
  const bool by_ratio = std::all_of(ranked.begin(), ranked.end(), [](const RankedCell& entry) {
    return entry.cell->cache->ratio_to_full.has_value();
  });
  // Less is better in both parts.
  const auto cost = [&](const RankedCell& entry) {
    const double value = view.score(*entry.cell)->score.value;
    const CellCache& cache = *entry.cell->cache;
    return std::pair(by_ratio ? *cache.ratio_to_full : cache.shown_bytes,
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

std::optional<double> ratio_to_16_bits(const View& view, const Cell& cell) {
  const Cell& full = *view.cells[0];
  if (!full.key.is_full() || !full.cache || !cell.cache || !cell.cache->ratio_to_full) {
    return std::nullopt;
  }
  for (const NumberType type : {NumberType::kF32, NumberType::kF16, NumberType::kBf16}) {
    if (full.cache->use.number_type != name_of(type)) continue;
    return *cell.cache->ratio_to_full * static_cast<double>(bytes_of(type)) / 2;
  }
  return std::nullopt;
}

}  // namespace kvstress
