// SnapKV (Li et al. 2024): a window of last queries picks entries, and pooling keeps their
// neighbours too. As in kvpress, and unlike the original, selection is per KV head.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class SnapKv final : public Scorer {
 public:
  explicit SnapKv(Options& options)
      : window_(read_query_window(options, 64)),
        width_(read_pool_width(options, 5)),
        pooling_(options.choice("pooling", {"mean", "max"}, "how they are pooled") == "max"
                     ? Pooling::kMax
                     : Pooling::kMean) {}

  CacheSpec cache_spec() const override { return {.recent_queries = window_}; }
  Defaults defaults() const override { return {.recent = {window_}, .drop = budget_over(8)}; }

  Scores score(const LayerView& layer) const override {
    return layer.cache.pooled(layer.cache.mean_recent_attention(window_), pooling_, width_,
                              window_);
  }

 private:
  int window_;
  int width_;
  Pooling pooling_;
};

}  // namespace

std::unique_ptr<Scorer> make_snapkv(Options& options) { return std::make_unique<SnapKv>(options); }

}  // namespace kvstress
