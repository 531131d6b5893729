// CurDKV (Sengupta et al. 2025), as kvpress has it: squared lengths stand in for the leverage
// scores of a CUR decomposition.
#include <numeric>

#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

void scale_to_sum_of_one(std::span<float> parts) {
  const auto total = static_cast<float>(std::accumulate(parts.begin(), parts.end(), 0.0));
  for (float& part : parts) part = total > 0 ? part / total : 0;
}

class Cur final : public Scorer {
 public:
  explicit Cur(Options& options)
      : block_(options.integer("block", 16, 0, 1 << 24,
                               "tokens among which a squared length is a share; 0 for none")),
        use_(options.choice("use", {"product", "mean", "keys", "values"},
                            "how the scores of a key and its value combine")) {}

  Defaults defaults() const override { return {.sinks = {4}}; }
  std::optional<std::string> why_not(Regime regime) const override {
    if (block_ == 0) return std::nullopt;
    return unless_single_cut(regime, "it scores whole blocks, so it cuts only once");
  }

  Scores score(const LayerView& layer) const override {
    return layer.upload(score_in_order(layer, 0, 0, [&](const OrderedHead& head) {
      std::vector<float> scores =
          squares(head, use_ == "values" ? EntryPart::kValues : EntryPart::kKeys);
      if (const bool multiplies = use_ == "product"; multiplies || use_ == "mean") {
        const std::vector<float> others = squares(head, EntryPart::kValues);
        for (int i = 0; i < head.size(); ++i)
          scores[i] = multiplies ? scores[i] * others[i] : scores[i] + others[i];
      }
      scale_to_sum_of_one(scores);
      return scores;
    }));
  }

 private:
  std::vector<float> squares(const OrderedHead& head, EntryPart part) const {
    const Matrix vectors = head.read(part);
    std::vector<float> found = vectors.dots(vectors).download();
    for (int first = 0, end = 1; block_ > 0 && end <= head.size(); ++end) {
      if (end < head.size() && head.position(end) / block_ == head.position(first) / block_)
        continue;
      scale_to_sum_of_one(std::span(found).subspan(first, end - first));
      first = end;
    }
    return found;
  }

  int block_;
  std::string use_;
};

}  // namespace

std::unique_ptr<Scorer> make_cur(Options& options) { return std::make_unique<Cur>(options); }

}  // namespace kvstress
