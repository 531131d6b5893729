// LagKV (Liang et al. 2025): keep what stands out when it is scaled by the block that follows. The
// last whole block and the rest score most, so at a smaller budget it is a window.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/policies/host_math.h"
#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

// For each block of `lag` vectors that another follows: a softmax over their deviations.
std::vector<float> lagged_spreads(const Matrix& vectors, int lag) {
  const int count = (vectors.count() / lag - 1) * lag;
  const Matrix next = vectors.slice(lag, count);
  const Matrix low = next.folded(Operation::kLower, lag);
  const Matrix scaled = vectors.slice(0, count).with(Operation::kSubtract, low);
  scaled /= next.folded(Operation::kHigher, lag) -= low;
  const Matrix size = Matrix::number(vectors.backend(), static_cast<float>(vectors.width()));
  scaled -= (scaled.reduced(Reduction::kSum) /= size).as_column();
  std::vector<float> spreads = scaled.reduced(Reduction::kL2).download();
  for (float& spread : spreads)
    spread /= std::sqrt(static_cast<float>(std::max(1, vectors.width() - 1)));
  for (int first = 0; first < count; first += lag) softmax(std::span(spreads).subspan(first, lag));
  return spreads;
}

class LagKv final : public Scorer {
 public:
  explicit LagKv(Options& options)
      : sinks_(options.integer("sinks", 4, 0, kMaxRecentQueries,
                               "first tokens that are kept; the blocks begin after them")),
        lag_(options.integer("lag", 128, 2, 1 << 24, "tokens in a block")),
        crosses_(options.flag("cross", false, "blocks compete, and do not keep equally many")) {}

  Defaults defaults() const override { return {.sinks = {sinks_}}; }
  std::optional<std::string> why_not(Regime regime) const override {
    return unless_single_cut(regime, "it scores whole blocks, so it cuts only once");
  }

  Scores score(const LayerView& layer) const override {
    return layer.upload(score_in_order(layer, sinks_, 0, [&](const OrderedHead& head) {
      // The last whole block and the rest have no block to be scaled by, and score the most.
      std::vector<float> scores(head.size(), 1);
      if (head.size() < 2 * lag_) {
        for (int entry = 0; entry < head.size(); ++entry)
          scores[entry] = static_cast<float>(entry) / static_cast<float>(head.size());
        return scores;
      }
      const std::vector<float> of_keys = lagged_spreads(head.read(EntryPart::kKeys), lag_);
      const std::vector<float> of_values = lagged_spreads(head.read(EntryPart::kValues), lag_);
      for (size_t i = 0; i < of_keys.size(); ++i) scores[i] = (of_keys[i] + of_values[i]) / 2;
      for (size_t first = 0; !crosses_ && first < of_keys.size(); first += lag_)
        rank_block(&scores[first]);
      return scores;
    }));
  }

 private:
  void rank_block(float* scores) const {
    std::vector<int> order(lag_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int i) { return std::pair(scores[i], i); });
    for (int rank = 0; rank < lag_; ++rank)
      scores[order[rank]] = static_cast<float>(rank) / static_cast<float>(lag_);
  }

  int sinks_;
  int lag_;
  bool crosses_;
};

}  // namespace

std::unique_ptr<Scorer> make_lagkv(Options& options) { return std::make_unique<LagKv>(options); }

}  // namespace kvstress
