// R-KV (Cai et al. 2025): keep what recent queries attend to, unless other keys say the same. The
// authors' lambda is 0.07 in their code, and 0.1 in their paper.
#include <algorithm>
#include <numeric>

#include "common/lists.h"
#include "engine/policies/host_math.h"
#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

// A softmax over each key's mean cosine with the others. The newest of a key's near copies is not
// charged for it; if it has none, the oldest key is let off instead, as in the authors' code.
std::vector<float> redundancies(const Matrix& keys) {
  Backend& backend = keys.backend();
  const int count = keys.count();
  keys /= keys.reduced(Reduction::kL2).as_column();
  std::vector<float> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  const Matrix indices(backend, numbers);
  const Matrix zero = Matrix::number(backend, 0);
  const Matrix near_copy = Matrix::number(backend, 0.5F);
  const Matrix sums = Matrix::zeros(backend, 1, count);
  const Matrix newest = Matrix::zeros(backend, 1, count);
  const int step = backend.algebra().rows_at_a_time(count);
  for (int first = 0; first < count; first += step) {
    const int width = std::min(step, count - first);
    const Matrix cosines = keys.times(keys.slice(first, width));
    cosines.slice(first, width).diagonal() *= zero;
    sums += cosines.reduced(Reduction::kSum);
    cosines.apply(Operation::kAbove, near_copy) *= indices.columns(first, width);
    newest.apply(Operation::kHigher, cosines.reduced(Reduction::kHighest));
  }
  const std::vector<int> spared =
      list_of(newest.download(), [](float index) { return static_cast<int>(index); });
  const std::vector<float> let_off = keys.dots(keys.gathered(spared)).download();
  std::vector<float> means = sums.download();
  for (int i = 0; i < count; ++i) means[spared[i]] -= spared[i] == i ? 0 : let_off[i];
  for (float& sum : means) sum /= static_cast<float>(count);
  softmax(means);
  return means;
}

class Rkv final : public Scorer {
 public:
  explicit Rkv(Options& options)
      : window_(read_query_window(options, 8)),
        width_(read_pool_width(options, 7)),
        lambda_(static_cast<float>(
            options.real("lambda", 0.07, 0, 1, "the weight of attention against redundancy"))),
        takes_maximum_(options.choice("gqa", {"max", "mean"},
                                      "a group's largest logit, or its mean attention") == "max") {}

  CacheSpec cache_spec() const override { return {.recent_queries = window_}; }
  Defaults defaults() const override { return {.recent = {window_}, .drop = budget_over(8)}; }

  Scores score(const LayerView& layer) const override {
    const int seen = layer.cache.tokens_seen();
    return layer.upload(score_in_order(layer, 0, 0, [&](const OrderedHead& head) {
      const Matrix keys = head.read(EntryPart::kKeys);
      int older = head.size();
      while (older > 0 && head.position(older - 1) >= seen - window_) --older;
      std::vector<float> scores;
      if (older > 0) scores = importances(layer, head.index(), keys.slice(0, older));
      scores.resize(head.size());
      auto score = scores.begin();
      for (const float redundancy : redundancies(keys)) {
        *score = lambda_ * *score - (1 - lambda_) * redundancy;
        ++score;
      }
      return scores;
    }));
  }

 private:
  // Each softmax is over the older entries alone, and takes the largest logit of `joined` queries.
  std::vector<float> importances(const LayerView& layer, int head, const Matrix& keys) const {
    const AttentionShape& shape = layer.shape();
    const int seen = layer.cache.tokens_seen();
    const int joined = takes_maximum_ ? shape.group() : 1;
    const Matrix sums = Matrix::zeros(layer.backend, 1, keys.count());
    visit_logits(layer, head, {seen - window_, seen}, keys, [&](const Matrix& logits, int) {
      sums += logits.folded(Operation::kHigher, joined)
                  .softmax({shape.score_scale, shape.soft_cap})
                  .folded(Operation::kAdd);
    });
    const int rows = window_ * shape.group() / joined;
    sums /= Matrix::number(layer.backend, static_cast<float>(rows));
    return pool(sums.download(), Pooling::kMax, width_);
  }

  int window_;
  int width_;
  float lambda_;
  bool takes_maximum_;
};

}  // namespace

std::unique_ptr<Scorer> make_rkv(Options& options) { return std::make_unique<Rkv>(options); }

}  // namespace kvstress
