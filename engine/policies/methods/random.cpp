// Chance: the floor that a method must clear. An entry's score never changes.
#include "common/rng.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class Random final : public Scorer {
 public:
  explicit Random(Options& options)
      : shared_(options.flag("shared", false, "all layers and heads keep the same positions")) {}

  Defaults defaults() const override { return {}; }

  Scores score(const LayerView& layer) const override {
    const Rng rng = of_layer(layer);
    return layer.score_positions([&](int head, int position) { return draw(rng, head, position); });
  }
  std::optional<RollingScore> rolling_score() const override { return RollingScore::kFixed; }
  float fixed_score(const LayerView& layer, int head, int position) const override {
    return draw(of_layer(layer), head, position);
  }

  std::optional<std::string> why_heads_cannot_share() const override {
    return shared_ ? std::optional(kSameInAllHeads) : std::nullopt;
  }

 private:
  Rng of_layer(const LayerView& layer) const {
    return Rng(layer.metadata.random_seed).derive(shared_ ? 0 : layer.index);
  }
  float draw(const Rng& rng, int head, int position) const {
    const uint64_t place = static_cast<uint64_t>(shared_ ? 0 : head) << 32 | position;
    return static_cast<float>(rng.derive(place).fraction());
  }

  bool shared_;
};

}  // namespace

std::unique_ptr<Scorer> make_random(Options& options) { return std::make_unique<Random>(options); }

}  // namespace kvstress
