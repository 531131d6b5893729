#include "engine/policies/ranking.h"

namespace kvstress {

std::vector<uint64_t> survival_ranks(const LayerView& layer, int head,
                                     std::span<const float> scores, Protection protection) {
  const std::vector<int> positions = layer.cache.held_positions(head);
  const int tokens_seen = layer.cache.tokens_seen();
  std::vector<uint64_t> ranks(positions.size());
  for (size_t slot = 0; slot < ranks.size(); ++slot) {
    ranks[slot] = survival_rank(scores[slot], positions[slot], tokens_seen, protection);
  }
  return ranks;
}

uint64_t nth_highest(std::vector<uint64_t> ranks, int count) {
  std::nth_element(ranks.begin(), ranks.end() - count, ranks.end());
  return *(ranks.end() - count);
}

HostScores collect_votes(const LayerView& layer, int queries, const Voter& vote) {
  HostScores votes = layer.zeros();
  layer.backend.for_each(layer.shape().kv_heads, [&](int head) {
    const std::vector<int> positions = layer.cache.held_positions(head);
    std::vector<float> mean;
    layer.cache.visit_recent_attention(head, queries, [&](int position, Rows attention) {
      mean.assign(attention[0], attention[0] + attention.width);
      for (int member = 1; member < attention.count; ++member) {
        for (int slot = 0; slot < attention.width; ++slot) mean[slot] += attention[member][slot];
      }
      for (float& share : mean) share /= static_cast<float>(attention.count);
      vote(mean, positions, position, votes[head]);
    });
  });
  return votes;
}

}  // namespace kvstress
