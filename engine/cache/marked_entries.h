// Entries that are singled out by their positions: counted, followed or pinned.
#pragma once

#include <span>
#include <vector>

#include "engine/policies/scorer.h"

namespace kvstress {

// What an eviction did to one entry that is being followed.
struct DroppedEntry {
  int head = 0;
  int position = 0;
  int tokens_seen = 0;  // The eviction came after the token at position tokens_seen - 1.
  int rank = 0;         // Among the head's entries, from 1 for the best.
  int entries = 0;      // That the head held,
  int kept = 0;         // and that it went on with.
  // Its score equalled that of an entry that stayed.
  bool lost_tie = false;
  std::vector<int> merged_into;  // Positions.

  bool operator==(const DroppedEntry&) const = default;
};

// That a query did not read an entry that is being followed.
struct SkippedEntry {
  int query_head = 0;
  int position = 0;
  int query_position = 0;
};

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
