// A sliding window: the plainest baseline.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class Window final : public Scorer {
 public:
  Defaults defaults() const override { return {}; }
  Scores score(const LayerView& layer) const override { return layer.cache.positions(); }
  std::optional<RollingScore> rolling_score() const override { return RollingScore::kFixed; }
  std::optional<std::string> why_heads_cannot_share() const override { return kSameInAllHeads; }
};

}  // namespace

std::unique_ptr<Scorer> make_window(Options& /*options*/) { return std::make_unique<Window>(); }

}  // namespace kvstress
