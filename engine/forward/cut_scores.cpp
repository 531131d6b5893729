#include "engine/forward/cut_scores.h"

#include <algorithm>
#include <limits>

namespace kvstress {

std::vector<HostScores> cut_scores(Engine& engine, const Policy& policy, int budget,
                                   std::span<const int> tokens, const SampleFacts& facts) {
  constexpr float kStays = std::numeric_limits<float>::infinity();
  const int count = static_cast<int>(tokens.size());
  const int layers = static_cast<int>(engine.config().layers.size());
  const int heads = engine.config().kv_heads;
  std::vector<HostScores> all(layers, HostScores(heads));
  if (count == 0) return all;

  Sequence sequence = engine.start(policy.needs(), &facts);
  const Feed feed{&sequence, tokens};
  engine.feed({&feed, 1});
  const SequenceScores scores = engine.score(sequence, policy);
  const std::vector<Eviction> evictions = policy.layer_evictions(budget, count, layers);
  for (const LayerView& layer : sequence.views()) {
    const Eviction& eviction = evictions[layer.index];
    Cut cut{scores.layers[layer.index], std::vector<int>(heads, std::min(count, eviction.budget)),
            eviction.protection};
    policy.scorer().adjust(layer, cut);
    // Nothing has been evicted, so slots are positions.
    all[layer.index] = layer.download(cut.scores.values);
    for (std::vector<float>& head : all[layer.index]) {
      std::fill_n(head.begin(), std::min(count, cut.protection.sinks), kStays);
      std::fill_n(head.rbegin(), std::min(count, cut.protection.recent), kStays);
    }
  }
  return all;
}

}  // namespace kvstress
