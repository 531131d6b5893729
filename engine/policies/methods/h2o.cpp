// H2O (Zhang et al. 2023): half the budget for the newest tokens, half for the heavy hitters.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class H2o final : public Scorer {
 public:
  CacheSpec cache_spec() const override { return {.attention_sums = true}; }
  Defaults defaults() const override { return {.recent = budget_over(2)}; }
  Scores score(const LayerView& layer) const override { return layer.cache.attention_sums(); }
  std::optional<RollingScore> rolling_score() const override {
    return RollingScore::kAttentionSums;
  }
};

}  // namespace

std::unique_ptr<Scorer> make_h2o(Options& /*options*/) { return std::make_unique<H2o>(); }

}  // namespace kvstress
