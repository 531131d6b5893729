#include "kernels/selection.h"

#include <algorithm>
#include <limits>

namespace kvstress {
namespace {

// Policies that evict at every token spend their time here, so it is a single pass.
int lowest_slot(const float* scores, std::span<const int> positions, int tokens_seen,
                Protection protection) {
  int lowest = 0;
  uint64_t lowest_rank = ~uint64_t{0};
  // A score above that of an unprotected entry cannot be the lowest.
  float bar = std::numeric_limits<float>::infinity();
  for (size_t slot = 0; slot < positions.size(); ++slot) {
    if (scores[slot] > bar) continue;
    const uint64_t rank = survival_rank(scores[slot], positions[slot], tokens_seen, protection);
    if (rank >= lowest_rank) continue;
    lowest = static_cast<int>(slot);
    lowest_rank = rank;
    if (rank == survival_rank(scores[slot], positions[slot], tokens_seen, {})) bar = scores[slot];
  }
  return lowest;
}

}  // namespace

std::vector<SlotMove> select_survivors(const float* scores, std::span<const int> positions,
                                       int keep, int tokens_seen, Protection protection) {
  const int held = static_cast<int>(positions.size());
  if (keep >= held || keep == 0) return {};
  if (keep == held - 1) {
    const int hole = lowest_slot(scores, positions, tokens_seen, protection);
    if (hole == keep) return {};
    return {{.from = keep, .to = hole}};
  }

  std::vector<uint64_t> ranks(held);
  for (int slot = 0; slot < held; ++slot) {
    ranks[slot] = survival_rank(scores[slot], positions[slot], tokens_seen, protection);
  }
  std::vector<uint64_t> partitioned = ranks;
  std::nth_element(partitioned.begin(), partitioned.end() - keep, partitioned.end());
  const uint64_t lowest_kept = partitioned[held - keep];

  std::vector<SlotMove> moves;
  int hole = 0;
  for (int slot = keep; slot < held; ++slot) {
    if (ranks[slot] < lowest_kept) continue;
    while (ranks[hole] >= lowest_kept) ++hole;
    moves.push_back({.from = slot, .to = hole++});
  }
  return moves;
}

}  // namespace kvstress
