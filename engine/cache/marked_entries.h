// Entries that are singled out by their positions: counted, followed or pinned.
#pragma once

#include <span>
#include <vector>

#include "engine/cache/dropped_entry.h"
#include "engine/policies/scorer.h"

namespace kvstress {

bool is_within(std::span<const Span> spans, int position);

// For each span: how many of its entries the layer holds, over all its heads.
std::vector<int> count_held(const LayerCache& cache, std::span<const Span> spans);

// The entries within `followed` that the cut is about to evict.
std::vector<DroppedEntry> entries_dropped(const LayerView& layer, const Cut& cut,
                                          std::span<const Span> followed);

// Makes the entries within `pinned` outrank all but the sinks, whatever the policy. No head is left
// with more than `budget`: they displace the lowest scores, down to the best few, and then
// the oldest of the recent.
void pin_entries(const LayerView& layer, Cut& cut, std::span<const Span> pinned, int budget);

}  // namespace kvstress
