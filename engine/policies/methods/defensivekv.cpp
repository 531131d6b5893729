// DefensiveKV (Feng et al. 2025): score an entry by the most that any recent query needed it, and
// not by the mean. It follows the authors' code. With scope=model, theirs can drop a window, and
// this cannot.
#include <algorithm>
#include <numeric>

#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

float total_of(std::span<const float> parts) {
  return static_cast<float>(std::accumulate(parts.begin(), parts.end(), 0.0));
}

// Each entry's rank by attention, among the best that together have less than `mass` of it.
std::vector<float> ranks_within(std::span<const float> attention, float mass) {
  std::vector<int> order(attention.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int i) { return std::pair(attention[i], i); });
  std::vector<float> ranks(attention.size());
  double left = mass * total_of(attention);
  for (size_t rank = 0; rank < order.size() && (left -= attention[order[rank]]) > 0; ++rank)
    ranks[order[rank]] = static_cast<float>(rank + 1);
  return ranks;
}

class DefensiveKv final : public Scorer {
 public:
  explicit DefensiveKv(Options& options)
      : window_(read_query_window(options, 32)), width_(read_pool_width(options, 5)) {}

  CacheSpec cache_spec() const override { return {.recent_queries = window_}; }
  Defaults defaults() const override { return {.recent = {window_}}; }
  std::optional<std::string> why_not(Regime regime) const override {
    return unless_single_cut(regime, "it compares a token across heads, so it cuts only once");
  }

  // The second scores are ranks from 1, of the entries that come first. The others have 0.
  Scores score(const LayerView& layer) const override {
    const int heads = layer.shape().kv_heads;
    HostScores means = layer.zeros();
    HostScores norms = layer.zeros();
    std::vector<float> near_window(heads);
    HostScores scores = score_in_order(layer, 0, window_, [&](const OrderedHead& head) {
      const Matrix risks = Matrix::zeros(layer.backend, 1, head.size());
      std::vector<float> mean = head.sum_of_attention(window_, [&](const Matrix& shares, int) {
        risks.apply(Operation::kHigher, smoothed(shares).folded(Operation::kHigher));
        return shares;
      });
      for (float& sum : mean) sum /= static_cast<float>(window_ * layer.shape().group());
      // The authors mean the window's own attention, but sum that of the entries just before it.
      near_window[head.index()] = total_of(std::span(mean).last(std::min(window_, head.size())));
      means[head.index()] = head.by_slot(mean);
      norms[head.index()] = head.by_slot(head.mean_output_norms());
      // The most from any query, but at least the head's mean of that.
      std::vector<float> worst = risks.download();
      const float prior = total_of(worst) / static_cast<float>(head.size());
      for (float& risk : worst) risk = std::max(risk, prior);
      return worst;
    });
    // Before the only cut, all heads hold the same positions in the same slots.
    for (size_t slot = 0; slot < scores[0].size(); ++slot) {
      float total = 0;
      for (int head = 0; head < heads; ++head) total += norms[head][slot];
      for (int head = 0; head < heads; ++head)
        scores[head][slot] *= total > 0 ? norms[head][slot] / total : 0;
    }
    const float mass = 0.9F - total_of(near_window) / static_cast<float>(heads);
    const HostScores ranks = score_in_order(layer, 0, window_, [&](const OrderedHead& head) {
      return ranks_within(head.in_order(means[head.index()]), mass);
    });
    return {layer.upload(scores).values, layer.upload(ranks).values};
  }

  // The first entries get the layer's highest score. Their limit is the budget's share of the older
  // entries, less the window.
  void adjust(const LayerView& layer, Cut& cut) const override {
    HostScores scores = layer.download(cut.scores.values);
    const HostScores ranks = layer.download(cut.scores.second);
    float highest = 0;
    for (const std::vector<float>& head : scores) {
      for (const float score : head) highest = std::max(highest, score);
    }
    for (size_t head = 0; head < scores.size(); ++head) {
      const int64_t held = std::max<int64_t>(1, std::ssize(scores[head]));
      const int64_t share = cut.keep[head] * (held - window_) / held;
      const auto room = static_cast<float>(share - window_);
      for (size_t slot = 0; slot < scores[head].size(); ++slot) {
        if (ranks[head][slot] > 0 && ranks[head][slot] <= room) scores[head][slot] = highest;
      }
    }
    cut.scores = layer.upload(scores);
  }

 private:
  // Each row pooled over neighbours, and scaled back to the sum that it had.
  Matrix smoothed(const Matrix& shares) const {
    const Matrix pooled = shares.with(Operation::kHigher, shares);  // A copy.
    for (int shift = 1; shift <= std::min(width_ / 2, shares.width() - 1); ++shift) {
      const int rest = shares.width() - shift;
      pooled.columns(0, rest) += shares.columns(shift, rest);
      pooled.columns(shift, rest) += shares.columns(0, rest);
    }
    const Matrix totals = shares.reduced(Reduction::kSum);
    return pooled *= (totals /= pooled.reduced(Reduction::kSum)).as_column();
  }

  int window_;
  int width_;
};

}  // namespace

std::unique_ptr<Scorer> make_defensivekv(Options& options) {
  options.prefer("scope", "layer");
  options.prefer("floor", "0");
  return std::make_unique<DefensiveKv>(options);
}

}  // namespace kvstress
