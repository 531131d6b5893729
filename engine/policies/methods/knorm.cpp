// Key norm (Devoto et al. 2024): short keys tend to draw the most attention.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class KeyNorm final : public Scorer {
 public:
  Defaults defaults() const override { return {}; }
  Scores score(const LayerView& layer) const override {
    return layer.cache.negated(layer.cache.key_norms());
  }
  std::optional<RollingScore> rolling_score() const override {
    return RollingScore::kNegatedKeyNorms;
  }
};

}  // namespace

std::unique_ptr<Scorer> make_knorm(Options& /*options*/) { return std::make_unique<KeyNorm>(); }

}  // namespace kvstress
