// What a policy sees of one layer of one sequence.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "engine/policies/metadata.h"
#include "kernels/backend.h"

namespace kvstress {

// [KV head][slot]
using HostScores = std::vector<std::vector<float>>;

// Σ term(i). Partial sums let the compiler use vectors without reordering anything.
template <typename Term>
float sum_over(int count, const Term& term) {
  constexpr int kPartials = 8;
  std::array<float, kPartials> partials{};
  int i = 0;
  for (; i + kPartials <= count; i += kPartials) {
    for (int lane = 0; lane < kPartials; ++lane) partials[lane] += term(i + lane);
  }
  float sum = 0;
  for (; i < count; ++i) sum += term(i);
  for (const float partial : partials) sum += partial;
  return sum;
}

struct AttentionWeights {
  const PackedMatrix* qkv = nullptr;
  const PackedMatrix* out = nullptr;
};

// What a policy keeps on the host from one eviction of a layer to the next. A fork copies it.
struct EntryState {
  struct Head {
    std::vector<int> positions;  // Ascending: the entries held when it was last brought up to date.
    std::vector<float> values;   // Equally many for each.
    std::vector<float> ahead;    // For tokens still to come, the next one last.
  };
  std::vector<Head> heads;
  int tokens_seen = 0;
};

// Most policies need only the cache's own operations, which run on any device. The members below
// are the way through the host, for the others.
struct LayerView {
  const LayerCache& cache;
  int index;
  std::span<const int> tokens;  // By position.
  const SampleMetadata& metadata;
  AttentionWeights weights;
  Backend& backend;
  int layer_count = 0;
  EntryState* state = nullptr;  // Only while streaming: a single cut has no earlier eviction.
  // Also only then: the queries, keys and values of the newest token and of the rest of its block.
  Rows ahead;

  const AttentionShape& shape() const { return cache.shape(); }

  HostScores zeros() const;
  HostScores download(const Buffer& scores) const;
  Scores upload(const HostScores& scores) const;
  // score(head, position) for every entry.
  Scores score_positions(const std::function<float(int, int)>& score) const;

  // For each row x: xᵀ·matrix·x. The matrix is symmetric, of head_dim rows.
  std::vector<float> quadratic_forms(Rows vectors, const std::vector<float>& matrix) const;
  // For each value: the L1 or L2 norm of what a query head's slice of W_O makes of it.
  enum class VectorNorm { kL1, kL2 };
  std::vector<float> projected_norms(Rows values, int query_head, VectorNorm norm) const;
};

}  // namespace kvstress
