// A baseline for Scissorhands: attention, weighted by how far the value would move the output.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class ValueNorm final : public Scorer {
 public:
  explicit ValueNorm(Options& options) : history_(read_history(options)) {}

  CacheSpec cache_spec() const override { return {.recent_queries = history_}; }
  Defaults defaults() const override { return kScissorhandsDefaults; }

  Scores score(const LayerView& layer) const override {
    const int group = layer.shape().group();
    const auto terms = static_cast<float>(group * std::min(history_, layer.cache.tokens_seen()));
    HostScores scores = layer.zeros();
    layer.backend.for_each(layer.shape().kv_heads, [&](int head) {
      const Buffer values = layer.cache.read_entries(head, /*unrotated_keys=*/false).values;
      HostScores norms(group);
      for (int member = 0; member < group; ++member) {
        norms[member] =
            layer.projected_norms(values, head * group + member, LayerView::VectorNorm::kL2);
      }
      std::vector<float>& sums = scores[head];
      layer.cache.visit_recent_attention(head, history_, [&](int /*position*/, Rows attention) {
        for (int member = 0; member < group; ++member) {
          for (int slot = 0; slot < attention.width; ++slot)
            sums[slot] += attention[member][slot] * norms[member][slot];
        }
      });
      for (float& sum : sums) sum /= terms;
    });
    return layer.upload(scores);
  }

 private:
  int history_;
};

}  // namespace

std::unique_ptr<Scorer> make_value_norm(Options& options) {
  return std::make_unique<ValueNorm>(options);
}

}  // namespace kvstress
