// Finch (Corallo and Papotti 2024), as kvpress has it: the question's queries pick the entries.
#include <algorithm>

#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class Finch final : public Scorer {
 public:
  explicit Finch(Options& options)
      : least_window_(
            options.integer("recent", 1, 1, kMaxRecentQueries,
                            "last tokens that stay and score, if the question has fewer")),
        weighs_(options.flag("normalize", true, "weigh a query by the tokens before it")) {}

  CacheSpec cache_spec() const override { return {.recent_queries = least_window_}; }
  Defaults defaults() const override {
    return {.recent = {least_window_}, .kept = PromptPart::kQuestion};
  }
  std::optional<std::string> why_not(Regime regime) const override {
    if (regime == Regime::kAfterQuestion) return std::nullopt;
    return "the question scores the context, in one cut after it";
  }

  // Only the cut's protection says how long the question is.
  Scores score(const LayerView& layer) const override { return layer.upload(layer.zeros()); }

  void adjust(const LayerView& layer, Cut& cut) const override {
    const int window = std::min(cut.protection.recent, layer.cache.tokens_seen());
    const int group = layer.shape().group();
    const auto weighted = [&](const Matrix& attention, int query) {
      std::vector<float> weights(attention.count() / group);
      for (float& weight : weights)
        weight = static_cast<float>(weighs_ ? query++ : 1) / static_cast<float>(window * group);
      return attention *= Matrix(layer.backend, weights).as_column();
    };
    cut.scores = layer.upload(score_in_order(
        layer, [&](const OrderedHead& head) { return head.sum_of_attention(window, weighted); }));
  }

 private:
  int least_window_;
  bool weighs_;
};

}  // namespace

std::unique_ptr<Scorer> make_finch(Options& options) {
  options.prefer("positions", "slots");
  return std::make_unique<Finch>(options);
}

}  // namespace kvstress
