// Orders of a head's entries, for policies that score on the host.
#pragma once

#include <algorithm>
#include <vector>

#include "engine/policies/layer_view.h"
#include "kernels/selection.h"

namespace kvstress {

// By slot, as an eviction would rank them: higher survives.
std::vector<uint64_t> survival_ranks(const LayerView& layer, int head,
                                     std::span<const float> scores, Protection protection);

// floor(share × count), where the share was typed as a decimal.
inline int share_of(double share, int count) { return static_cast<int>(share * count + 1e-6); }

// The `count`-th highest rank, counted from 1.
uint64_t nth_highest(std::vector<uint64_t> ranks, int count);

// Calls vote(attention, positions, query_position, votes) for each recent query and head, with the
// attention averaged over the head's group. All three lists are by slot.
using Voter =
    std::function<void(std::span<const float>, std::span<const int>, int, std::span<float>)>;
HostScores collect_votes(const LayerView& layer, int queries, const Voter& vote);

}  // namespace kvstress
