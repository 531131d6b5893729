#include "engine/forward/cut_scores.h"

#include <algorithm>
#include <limits>

namespace kvstress {

std::vector<HostScores> cut_scores(Engine& engine, const Policy& policy, int budget,
                                   std::span<const int> tokens, const SampleMetadata& metadata,
                                   int question_tokens) {
  constexpr float kStays = std::numeric_limits<float>::infinity();
  const int count = static_cast<int>(tokens.size());
  const int layers = static_cast<int>(engine.config().layers.size());
  const int heads = engine.config().kv_heads;
  std::vector<HostScores> all(layers, HostScores(heads));
  if (count == 0) return all;

  const PromptLengths prompt{count, question_tokens};
  Sequence sequence = engine.start(policy.cache_spec(prompt), &metadata, count);
  sequence.gather_votes(schedule_cut(engine.config(), policy, count));
  const Feed feed{&sequence, tokens};
  engine.feed({&feed, 1});
  const SequenceScores scores = engine.score(sequence, policy);
  const std::vector<Eviction> evictions = policy.layer_evictions(budget, count, layers, prompt);
  for (const LayerView& layer : sequence.views()) {
    const Eviction& eviction = evictions[layer.index];
    const int keep = std::min(layer.cache.most_entries(), eviction.budget);
    Cut cut{scores.layers[layer.index], std::vector<int>(heads, keep),
            eviction.protection_in(layer)};
    policy.scorer().adjust(layer, cut);
    const HostScores by_slot = layer.download(cut.scores.values);
    for (int head = 0; head < heads; ++head) {
      std::vector<float>& by_position = all[layer.index][head];
      by_position.assign(count, -kStays);
      auto score = by_slot[head].begin();
      for (const int position : layer.cache.held_positions(head)) {
        const bool stays =
            position < cut.protection.sinks || position >= count - cut.protection.recent;
        by_position[position] = stays ? kStays : *score;
        ++score;
      }
    }
  }
  return all;
}

}  // namespace kvstress
