// Which entries survive an eviction: the one rule for protection, scores and ties.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/layer_cache.h"

namespace kvstress {

constexpr int kPositionBits = 30;

constexpr uint64_t kRecentRank = uint64_t{1} << 62;

// Among equal scores, the lowest goes first. No two positions get the same number.
constexpr uint64_t tie_order(int position, const Protection& protection) {
  constexpr uint64_t kAll = (uint64_t{1} << kPositionBits) - 1;
  uint64_t order = position;
  if (protection.ties == Ties::kOlder) return order;
  if (protection.ties == Ties::kNewer) return kAll - order;
  // Each step can be undone, so this shuffles the positions.
  for (int round = 0; round < 4; ++round) {
    order = (order + (protection.tie_seed >> 11 * round)) * 0x2C1B3C6D & kAll;
    order ^= order >> 15;
  }
  return order;
}

// Higher ranks survive. No two entries of a head have the same rank.
constexpr uint64_t survival_rank(float score, int position, int tokens_seen,
                                 const Protection& protection) {
  constexpr uint64_t kOldestSink = ~uint64_t{0};
  if (position < protection.first_visible) return position;
  if (position < protection.sinks) return kOldestSink - position;
  if (position >= tokens_seen - protection.recent) return kRecentRank + position;
  // Flipping bits makes integers order as the floats do. Adding zero makes -0 tie with +0.
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  const uint32_t ordered = (bits >> 31) != 0 ? ~bits : bits | 0x80000000;
  return (uint64_t{ordered} << kPositionBits) + tie_order(position, protection);
}

// Whether the entry has this rank for its score: it is neither protected nor hidden.
constexpr bool is_by_score(uint64_t rank) {
  return rank >> kPositionBits != 0 && rank < kRecentRank;
}

constexpr bool is_tie(uint64_t rank, uint64_t other) {
  return is_by_score(rank) && rank >> kPositionBits == other >> kPositionBits;
}

struct SlotMove {
  int from;
  int to;
};

struct Selection {
  // They leave the survivors in the first slots. Those that are there already stay, so evicting
  // one entry moves at most one.
  std::vector<SlotMove> moves;
  int ties = 0;  // Entries that go although one with the same score stays.
};

Selection select_survivors(const float* scores, std::span<const int> positions, int keep,
                           int tokens_seen, Protection protection);

// The same for one entry to go. It, and any that tie with it, must be `among` those slots.
Selection drop_lowest(const float* scores, std::span<const int> positions, Span among,
                      int tokens_seen, const Protection& protection);

}  // namespace kvstress
