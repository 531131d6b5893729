// CapKV, as kvpress has it: keep the values that add most to what the cache can
// express, each weighed by its key's cosine with the expected query.
#include <algorithm>
#include <cmath>

#include "common/lists.h"
#include "engine/policies/host_math.h"
#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class CapKv final : public Scorer {
 public:
  explicit CapKv(Options& options)
      : sinks_(read_moment_sinks(options)),
        future_(read_future_positions(options)),
        tau_(static_cast<float>(options.real("tau", 5, 0, 40, "multiplies a key's cosine"))) {}

  CacheSpec cache_spec() const override { return {.query_moments_from = sinks_}; }
  Defaults defaults() const override { return {.sinks = {sinks_}, .drop = budget_over(8)}; }

  Scores score(const LayerView& layer) const override {
    constexpr float kLeastWeight = 1e-6F;
    const int group = layer.shape().group();
    return layer.upload(score_in_order(layer, sinks_, 0, [&](const OrderedHead& head) {
      const Matrix directions = head.read(EntryPart::kKeys);
      directions /= directions.reduced(Reduction::kL2).as_column();
      const Matrix values = head.read(EntryPart::kValues);
      std::vector<float> scores(head.size());
      for (int member = 0; member < group; ++member) {
        const std::vector<float> weights = weigh(layer, head.index() * group + member, directions);
        const Matrix roots(layer.backend, list_of(weights, [&](float weight) {
                             return std::sqrt(weight + kLeastWeight);
                           }));
        const std::vector<float> own =
            leverages(values.with(Operation::kMultiply, roots.as_column()), {.ridge = 1});
        for (size_t i = 0; i < own.size(); ++i)
          scores[i] +=
              own[i] * weights[i] / (weights[i] + kLeastWeight) / static_cast<float>(group);
      }
      return scores;
    }));
  }

 private:
  std::vector<float> weigh(const LayerView& layer, int query_head, const Matrix& directions) const {
    const RotaryTable* rotary = layer.shape().rotary;
    std::vector<float> query = layer.cache.query_moments(query_head).mean;
    for (int pair = 0; rotary != nullptr && pair < rotary->pairs(); ++pair) {
      turn_pair(query.data(), 1, pair, rotary->pairs(),
                mean_turn(rotary->frequency(pair), layer.cache.tokens_seen(), future_));
    }
    const Matrix expected(layer.backend, query);
    std::vector<float> weights =
        directions.dots(expected /= expected.reduced(Reduction::kL2)).download();
    const float highest = std::ranges::max(weights);
    for (float& cosine : weights) cosine = std::exp(tau_ * (cosine - highest));
    return weights;
  }

  int sinks_;
  int future_;
  float tau_;
};

}  // namespace

std::unique_ptr<Scorer> make_capkv(Options& options) { return std::make_unique<CapKv>(options); }

}  // namespace kvstress
