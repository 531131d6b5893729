// A baseline for Scissorhands: attention, weighted by how far the value would move the output.
#include "engine/policies/ordered_head.h"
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
    return layer.upload(score_in_order(layer, [&](const OrderedHead& head) {
      const Matrix values = head.read(EntryPart::kValues);
      std::vector<Matrix> norms;
      norms.reserve(group);
      for (int member = 0; member < group; ++member)
        norms.push_back(output_norms(layer, values, head.index() * group + member, Reduction::kL2));
      std::vector<float> sums = head.sum_of_attention(history_, [&](const Matrix& attention, int) {
        for (int member = 0; member < group; ++member)
          attention.every(group, member) *= norms[member];
        return attention;
      });
      for (float& sum : sums) sum /= terms;
      return sums;
    }));
  }

 private:
  int history_;
};

}  // namespace

std::unique_ptr<Scorer> make_value_norm(Options& options) {
  return std::make_unique<ValueNorm>(options);
}

}  // namespace kvstress
