// kvpress's variant of H2O: the mean attention received, which does not favour old entries.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class ObservedAttention final : public Scorer {
 public:
  CacheSpec cache_spec() const override { return {.attention_sums = true}; }
  Defaults defaults() const override { return {}; }

  Scores score(const LayerView& layer) const override {
    HostScores scores = layer.download(layer.cache.attention_sums().values);
    const int seen = layer.cache.tokens_seen();
    for (int head = 0; head < layer.shape().kv_heads; ++head) {
      auto score = scores[head].begin();
      for (const int position : layer.cache.held_positions(head))
        *score++ /= static_cast<float>(seen - position);
    }
    return layer.upload(scores);
  }
};

}  // namespace

std::unique_ptr<Scorer> make_observed_attention(Options& /*options*/) {
  return std::make_unique<ObservedAttention>();
}

}  // namespace kvstress
