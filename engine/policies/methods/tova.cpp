// TOVA (Oren et al. 2024): the last query decides, for all of a layer's heads alike. As in kvpress,
// and unlike the original, the newest entry is protected.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class Tova final : public Scorer {
 public:
  CacheSpec cache_spec() const override { return {.recent_queries = 1}; }
  Defaults defaults() const override { return {.recent = {1}}; }

  Scores score(const LayerView& layer) const override {
    return layer.cache.mean_over_heads(layer.cache.mean_recent_attention(1));
  }
  std::optional<RollingScore> rolling_score() const override {
    return RollingScore::kLastAttention;
  }

  std::optional<std::string> why_heads_cannot_share() const override { return kSameInAllHeads; }
};

}  // namespace

std::unique_ptr<Scorer> make_tova(Options& /*options*/) { return std::make_unique<Tova>(); }

}  // namespace kvstress
