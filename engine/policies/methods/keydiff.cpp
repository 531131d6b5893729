// KeyDiff (Park et al. 2025): keys that differ from the rest carry the information.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class KeyDiff final : public Scorer {
 public:
  Defaults defaults() const override { return {.drop = budget_over(8)}; }

  Scores score(const LayerView& layer) const override {
    return layer.cache.negated(layer.cache.key_cosines_with_mean());
  }
};

}  // namespace

std::unique_ptr<Scorer> make_keydiff(Options& /*options*/) { return std::make_unique<KeyDiff>(); }

}  // namespace kvstress
