// Expected Attention (Devoto et al. 2025): the attention that future queries will give, if they are
// Gaussian with the mean and covariance of those so far. With their mean m and covariance S after
// the sinks, turned by the mean coming rotation, p is the softmax of m.k/sqrt(d) + k'Sk/2d. The
// score is (p + epsilon) times the value's length.
#include <algorithm>

#include "engine/policies/host_math.h"
#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

// Applies the mean of the rotations of `count` positions from `first` on.
void rotate_on_average(QueryMoments& moments, const RotaryTable& rotary, int first, int count) {
  const int size = static_cast<int>(moments.mean.size());
  for (int pair = 0; pair < rotary.pairs(); ++pair) {
    const std::complex<double> mean = mean_turn(rotary.frequency(pair), first, count);
    const auto turn = [&](float* vector, int stride) {
      turn_pair(vector, stride, pair, rotary.pairs(), mean);
    };
    turn(moments.mean.data(), 1);
    for (int i = 0; i < size; ++i) turn(&moments.covariance[i * size], 1);
    for (int i = 0; i < size; ++i) turn(&moments.covariance[i], size);
  }
}

class ExpectedAttention final : public Scorer {
 public:
  explicit ExpectedAttention(Options& options)
      : sinks_(read_moment_sinks(options)),
        future_(read_future_positions(options)),
        epsilon_(static_cast<float>(options.real(
            "epsilon", 0, 0, 1, "added to the attention before the value's norm weighs it"))),
        uses_covariance_(
            options.flag("covariance", true, "use the queries' covariance beside their mean")),
        uses_value_norm_(options.flag("vnorm", true, "weigh by the value's norm")) {
    // criticalkv has a key of the same name, and a norm of its own for it.
    if (!uses_value_norm_ && options.given("epsilon") && options.name() != "criticalkv") {
      options.refuse("epsilon has a meaning only with vnorm=on");
    }
  }

  CacheSpec cache_spec() const override { return {.query_moments_from = sinks_}; }
  Defaults defaults() const override { return {.sinks = {sinks_}, .drop = budget_over(8)}; }

  Scores score(const LayerView& layer) const override {
    const int group = layer.shape().group();
    return layer.upload(score_in_order(layer, [&](const OrderedHead& head) {
      int sinks = 0;
      while (sinks < head.size() && head.position(sinks) < sinks_) ++sinks;
      const int rest = head.size() - sinks;
      const Matrix scores = Matrix::zeros(layer.backend, 1, head.size());
      const Matrix keys = head.read(EntryPart::kKeys);
      for (int member = 0; member < group && rest > 0; ++member) {
        scores.columns(sinks, rest) +=
            attention(layer, head.index() * group + member, keys.slice(sinks, rest));
      }
      scores /= Matrix::number(layer.backend, static_cast<float>(group));
      if (!uses_value_norm_) return scores.download();
      scores += Matrix::number(layer.backend, epsilon_);
      return (scores *= head.read(EntryPart::kValues).reduced(Reduction::kL2)).download();
    }));
  }

 private:
  // With s the scale, a key's logit is s·kᵀ(mean + s/2·covariance·k).
  Matrix attention(const LayerView& layer, int query_head, const Matrix& keys) const {
    const AttentionShape& shape = layer.shape();
    QueryMoments moments = layer.cache.query_moments(query_head);
    if (shape.rotary != nullptr)
      rotate_on_average(moments, *shape.rotary, layer.cache.tokens_seen(), future_);

    Matrix queries(layer.backend, moments.mean);
    if (uses_covariance_) {
      for (float& number : moments.covariance) number *= shape.score_scale / 2;
      queries = keys.times(Matrix(layer.backend, moments.covariance, shape.head_dim)) += queries;
    }
    return keys.dots(queries).softmax({.scale = shape.score_scale});
  }

  int sinks_;
  int future_;
  float epsilon_;
  bool uses_covariance_;
  bool uses_value_norm_;
};

}  // namespace

std::unique_ptr<Scorer> make_expected_attention(Options& options) {
  return std::make_unique<ExpectedAttention>(options);
}

}  // namespace kvstress
