// A baseline in the manner of Deja Vu: from the weights alone, the largest logit that an input of
// unit length could give a key.
#include <cmath>
#include <numeric>

#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

// W·Wᵀ for a query head's rows of W_Q, so that ‖Wᵀk‖² = kᵀ(W·Wᵀ)k.
std::vector<float> gram_matrix(const LayerView& layer, int query_head) {
  const int size = layer.shape().head_dim;
  const PackedMatrix& qkv = layer.weights.queries();
  std::vector<int> outputs(size);
  std::iota(outputs.begin(), outputs.end(), query_head * size);
  const Buffer rows = layer.backend.allocate(size, qkv.inputs);
  layer.backend.embed(qkv, outputs, rows, Store::kOverwrite);
  const Buffer products = layer.backend.allocate(size, qkv.outputs);
  layer.backend.linear_part(rows, qkv, 0, products);
  return layer.backend.download(products.columns(query_head * size, size));
}

class WeightSimilarity final : public Scorer {
 public:
  Defaults defaults() const override { return kScissorhandsDefaults; }

  Scores score(const LayerView& layer) const override {
    const int group = layer.shape().group();
    HostScores scores = layer.zeros();
    layer.backend.for_each(layer.shape().kv_heads, [&](int head) {
      const Buffer keys = layer.cache.read_entries(head, /*unrotated_keys=*/true).keys;
      for (int member = 0; member < group; ++member) {
        auto score = scores[head].begin();
        for (const float square :
             layer.quadratic_forms(keys, gram_matrix(layer, head * group + member))) {
          *score++ += std::sqrt(std::max(square, 0.0F)) / static_cast<float>(group);
        }
      }
    });
    return layer.upload(scores);
  }
};

}  // namespace

std::unique_ptr<Scorer> make_weight_similarity(Options& /*options*/) {
  return std::make_unique<WeightSimilarity>();
}

}  // namespace kvstress
