// Which entries survive an eviction: the one rule for protection, scores and ties.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/layer_cache.h"

namespace kvstress {

constexpr int kPositionBits = 30;

// Higher ranks survive. No two entries of a head have the same rank.
constexpr uint64_t survival_rank(float score, int position, int tokens_seen,
                                 Protection protection) {
  constexpr uint64_t kRecent = uint64_t{1} << 62;
  constexpr uint64_t kOldestSink = ~uint64_t{0};
  if (position < protection.sinks) return kOldestSink - position;
  if (position >= tokens_seen - protection.recent) return kRecent + position;
  // Flipping bits makes integers order as the floats do. Adding zero makes -0 tie with +0.
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  const uint32_t ordered = (bits >> 31) != 0 ? ~bits : bits | 0x80000000;
  return (uint64_t{ordered} << kPositionBits) + position;
}

struct SlotMove {
  int from;
  int to;
};

// The moves that leave the best `keep` entries in the first `keep` slots. Survivors that are there
// already stay, so evicting one entry moves at most one.
std::vector<SlotMove> select_survivors(const float* scores, std::span<const int> positions,
                                       int keep, int tokens_seen, Protection protection);

}  // namespace kvstress
