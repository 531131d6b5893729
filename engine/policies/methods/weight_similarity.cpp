// A baseline in the manner of Deja Vu: from the weights alone, the largest logit that an input of
// unit length could give a key.
#include <cmath>
#include <numeric>

#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

// W·Wᵀ for a query head's rows of W_Q, so that ‖Wᵀk‖² = kᵀ(W·Wᵀ)k.
Matrix gram_matrix(const LayerView& layer, int query_head) {
  const int size = layer.shape().head_dim;
  const PackedMatrix& qkv = layer.weights.queries();
  std::vector<int> outputs(size);
  std::iota(outputs.begin(), outputs.end(), query_head * size);
  const Matrix rows(layer.backend, layer.backend.allocate(size, qkv.inputs));
  layer.backend.embed(qkv, outputs, rows.rows(), Store::kOverwrite);
  return rows.times(rows);
}

class WeightSimilarity final : public Scorer {
 public:
  Defaults defaults() const override { return kScissorhandsDefaults; }

  Scores score(const LayerView& layer) const override {
    const int group = layer.shape().group();
    return layer.upload(score_in_order(layer, [&](const OrderedHead& head) {
      const Matrix keys = head.read(EntryPart::kUnrotatedKeys);
      std::vector<float> scores(head.size());
      for (int member = 0; member < group; ++member) {
        const Matrix gram = gram_matrix(layer, head.index() * group + member);
        auto score = scores.begin();
        for (const float square : keys.dots(keys.times(gram)).download())
          *score++ += std::sqrt(std::max(square, 0.0F)) / static_cast<float>(group);
      }
      return scores;
    }));
  }
};

}  // namespace

std::unique_ptr<Scorer> make_weight_similarity(Options& /*options*/) {
  return std::make_unique<WeightSimilarity>();
}

}  // namespace kvstress
