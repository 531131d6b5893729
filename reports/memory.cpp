#include "reports/memory.h"

#include <algorithm>
#include <set>

#include "common/text.h"

namespace kvstress {
namespace {

double bytes_of(const Cell& cell, MemoryMeasure measure) {
  if (measure == stored_measure(cell)) return cell.cache->shown_bytes;
  const CacheUse& use = cell.cache->use;
  return measure == MemoryMeasure::kMean ? use.mean_with_state() : use.peak_with_state();
}

bool has_samples_of(const Cell& cell, const Cell& reference) {
  return cell.n == reference.n && std::ranges::any_of(cell.metrics, [&](const CellMetric& metric) {
           return metric.vs_full && metric.vs_full->n == cell.n;
         });
}

}  // namespace

std::string to_string(MemoryMeasure measure) {
  return measure == MemoryMeasure::kPeak ? "peak" : "mean";
}

MemoryMeasure measure_of(std::optional<Regime> regime) {
  return regime == Regime::kStreaming ? MemoryMeasure::kPeak : MemoryMeasure::kMean;
}

MemoryMeasure stored_measure(const Cell& cell) {
  return cell.key.is_sized_by_mean() && !cell.is_reference() ? MemoryMeasure::kMean
                                                             : MemoryMeasure::kPeak;
}

std::vector<MemoryMeasure> measures_of(std::span<const Cell* const> cells) {
  std::set<MemoryMeasure> measures;
  MemoryMeasure otherwise = MemoryMeasure::kPeak;
  for (const Cell* cell : cells) {
    if (cell->key.regime) measures.insert(measure_of(*cell->key.regime));
    otherwise = std::max(otherwise, stored_measure(*cell));
  }
  return measures.empty() ? std::vector{otherwise} : std::vector(measures.begin(), measures.end());
}

View with_measure(View view, MemoryMeasure measure) {
  std::set<std::string> deserted;
  std::erase_if(view.cells, [&](const Cell* cell) {
    if (!cell->key.regime || measure_of(*cell->key.regime) == measure) return false;
    deserted.insert(cell->reference);
    return true;
  });
  for (const Cell* cell : view.cells) {
    if (!cell->is_reference()) deserted.erase(cell->reference);
  }
  std::erase_if(view.cells, [&](const Cell* cell) { return deserted.contains(cell->reference); });
  return view;
}

std::optional<ShownMemory> memory_of(const View& view, const Cell& cell, MemoryMeasure measure) {
  if (!cell.cache) return std::nullopt;
  ShownMemory memory{bytes_of(cell, measure)};
  if (measure == stored_measure(cell) || cell.is_reference()) {
    memory.ratio = cell.cache->ratio_to_full;
    return memory;
  }
  // What is declared of a single cut is the size after it.
  if (cell.cache->use.declared && cell.key.regime && measure == MemoryMeasure::kPeak) {
    return std::nullopt;
  }
  const Cell* full = view.reference_of(cell);
  if (full != nullptr && full->cache && has_samples_of(cell, *full) &&
      bytes_of(*full, measure) > 0) {
    memory.ratio = memory.bytes / bytes_of(*full, measure);
  } else {
    memory.ratio = cell.cache->other_ratio_to_full;
  }
  return memory;
}

std::string reference_types(std::span<const Cell* const> cells) {
  std::set<std::string> types;
  for (const Cell* cell : cells) {
    if (cell->cache && cell->is_reference()) types.insert(cell->cache->use.number_type);
  }
  // One that is not known must not pass for another's.
  return types.contains("") ? "" : join(std::vector(types.begin(), types.end()), " or ");
}

MemoryMeasure ranking_measure(const View& view) { return measures_of(view.cells).back(); }

std::vector<RankedCell> rank_by_memory(const View& view) {
  const MemoryMeasure measure = ranking_measure(view);
  std::vector<RankedCell> ranked;
  for (const Cell* cell : view.cells) {
    const std::optional<ShownMemory> memory = memory_of(view, *cell, measure);
    if (!memory || view.score(*cell) == nullptr || cell->has_warning(WarningCode::kUpperBound))
      continue;
    const Cell* full = view.reference_of(*cell);
    if (memory->ratio || full == nullptr || full->n == cell->n) ranked.push_back({cell, *memory});
  }
  // Where cells have other samples, their bytes do not compare. Their shares of `full` do.
  const bool by_ratio = std::ranges::all_of(
      ranked, [](const RankedCell& entry) { return entry.memory.ratio.has_value(); });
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
