#include "kernels/selection.h"

#include <algorithm>
#include <limits>

namespace kvstress {

// Policies that evict at every token spend their time here, so it is a single pass.
Selection drop_lowest(const float* scores, std::span<const int> positions, Span among,
                      int tokens_seen, const Protection& protection) {
  const int last = static_cast<int>(positions.size()) - 1;
  int lowest = 0;
  uint64_t lowest_rank = ~uint64_t{0};
  bool is_tied = false;
  // A score above that of an unprotected entry cannot be the lowest, unless its entry is hidden.
  float bar = std::numeric_limits<float>::infinity();
  for (int slot = among.begin; slot < among.end; ++slot) {
    if (scores[slot] > bar && positions[slot] >= protection.first_visible) continue;
    const uint64_t rank = survival_rank(scores[slot], positions[slot], tokens_seen, protection);
    is_tied = is_tie(rank, lowest_rank) || (is_tied && rank > lowest_rank);
    if (rank >= lowest_rank) continue;
    lowest = slot;
    lowest_rank = rank;
    if (rank < kRecentRank) bar = scores[slot];
  }
  Selection selection{.ties = int{is_tied}};
  if (lowest != last) selection.moves.push_back({.from = last, .to = lowest});
  return selection;
}

Selection select_survivors(const float* scores, std::span<const int> positions, int keep,
                           int tokens_seen, Protection protection) {
  const int held = static_cast<int>(positions.size());
  if (keep >= held || keep == 0) return {};
  if (keep == held - 1) return drop_lowest(scores, positions, {0, held}, tokens_seen, protection);

  std::vector<uint64_t> ranks(held);
  for (int slot = 0; slot < held; ++slot) {
    ranks[slot] = survival_rank(scores[slot], positions[slot], tokens_seen, protection);
  }
  std::vector<uint64_t> partitioned = ranks;
  std::nth_element(partitioned.begin(), partitioned.end() - keep, partitioned.end());
  const uint64_t lowest_kept = partitioned[held - keep];

  Selection selection;
  for (const uint64_t rank : std::span(partitioned).first(held - keep))
    selection.ties += int{is_tie(rank, lowest_kept)};
  int hole = 0;
  for (int slot = keep; slot < held; ++slot) {
    if (ranks[slot] < lowest_kept) continue;
    while (ranks[hole] >= lowest_kept) ++hole;
    selection.moves.push_back({.from = slot, .to = hole++});
  }
  return selection;
}

}  // namespace kvstress
