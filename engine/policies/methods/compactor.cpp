// Compactor (Chari and Van Durme 2025), as kvpress has it: keep keys that are outliers, and entries
// that their chunk would attend to if it could look ahead. With sinks=0:recent=0, use=leverage and
// use=attention are kvpress's LeverageScorePress and NonCausalAttnPress.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/error.h"
#include "common/rng.h"
#include "engine/policies/host_math.h"
#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class Compactor final : public Scorer {
 public:
  explicit Compactor(Options& options)
      : sinks_(options.integer("sinks", 8, 0, kMaxRecentQueries, "first tokens that are kept")),
        recent_(options.integer("recent", 4, 0, kMaxRecentQueries, "last tokens that are kept")),
        use_(options.choice("use", {"both", "leverage", "attention"}, "which scores count")),
        blend_(options.optional_real("blend", "the share removed", 0, 100,
                                     "the weight of leverage beside attention")),
        sketch_(options.integer("sketch", 48, 0, 1024,
                                "random directions in which leverage is taken; 0 for exact")),
        chunk_(options.integer("chunk", 256, 1, 1 << 16, "tokens that attend to each other")) {
    if (blend_ && use_ != "both") options.refuse("blend has a meaning only with use=both");
    if (options.given(use_ == "leverage" ? "chunk" : "sketch") && use_ != "both")
      options.refuse("chunk has a meaning only for attention, and sketch only for leverage");
  }

  CacheSpec cache_spec() const override {
    return {.recent_queries = use_ == "leverage" ? 0 : kMaxRecentQueries};
  }
  Defaults defaults() const override { return {.sinks = {sinks_}, .recent = {recent_}}; }
  std::optional<std::string> why_not(Regime regime) const override {
    return unless_single_cut(regime, "it scores a whole prompt, so it cuts only once");
  }

  Scores score(const LayerView& layer) const override {
    if (use_ == "leverage") return key_leverages(layer);
    return {chunk_attention(layer).values, use_ == "both" ? key_leverages(layer).values : Buffer()};
  }

  void adjust(const LayerView& layer, Cut& cut) const override {
    if (use_ != "both" || layer.cache.most_entries() == 0) return;
    HostScores scores = layer.download(cut.scores.values);
    const HostScores second = layer.download(cut.scores.second);
    const double removed = 1 - static_cast<double>(cut.keep[0]) / layer.cache.entries(0);
    for (size_t head = 0; head < scores.size(); ++head) {
      for (size_t slot = 0; slot < scores[head].size(); ++slot)
        scores[head][slot] += static_cast<float>(blend_.value_or(removed)) * second[head][slot];
    }
    cut.scores = layer.upload(scores);
  }

 private:
  // Over the scored entries of all heads. The others are 0, and add nothing to the sums.
  Scores standardised(const LayerView& layer, HostScores scores) const {
    const double count = OrderedHead(layer, 0, sinks_, recent_).size() * layer.shape().kv_heads;
    if (count < 2) return layer.upload(layer.zeros());
    double sum = 0;
    double squares = 0;
    for (const std::vector<float>& head : scores) {
      for (const double score : head) {
        sum += score;
        squares += score * score;
      }
    }
    const double deviation =
        std::sqrt(std::max(1e-12, (squares - sum * sum / count) / (count - 1)));
    for (std::vector<float>& head : scores) {
      for (float& score : head) score = static_cast<float>((score - sum / count) / deviation);
    }
    return layer.upload(scores);
  }

  Scores key_leverages(const LayerView& layer) const {
    const Rng of_layer = Rng(layer.metadata.random_seed).derive(layer.index);
    const auto score_head = [&](const OrderedHead& head) {
      const Matrix keys = head.read(EntryPart::kUnrotatedKeys);
      return leverages(keys,
                       {.ridge = 0.01,
                        .centres = true,
                        .directions = directions(of_layer.derive(head.index()), keys.width())});
    };
    return standardised(layer, score_in_order(layer, sinks_, recent_, score_head));
  }

  // Gaussian, by Box and Muller's rule.
  std::vector<double> directions(Rng rng, int size) const {
    std::vector<double> numbers(static_cast<size_t>(sketch_) * size);
    for (double& number : numbers) {
      const double radius = std::sqrt(-2 * std::log(1 - rng.fraction()) / sketch_);
      number = radius * std::cos(2 * std::numbers::pi * rng.fraction());
    }
    return numbers;
  }

  Scores chunk_attention(const LayerView& layer) const {
    const int seen = layer.cache.tokens_seen();
    const int visible = seen - layer.shape().first_visible(seen);
    if (visible > kMaxRecentQueries)
      throw Error("compactor scores at most {} tokens, not {}", kMaxRecentQueries, visible);
    const auto score_head = [&](const OrderedHead& head) {
      const Matrix sums = Matrix::zeros(layer.backend, 1, head.size());
      const Matrix keys = head.read(EntryPart::kKeys);
      for (int first = 0; first < head.size(); first += chunk_) {
        const int count = std::min(chunk_, head.size() - first);
        add_chunk(layer, head.index(), head.position(first), keys.slice(first, count),
                  sums.columns(first, count));
      }
      sums /= Matrix::number(layer.backend, static_cast<float>(layer.shape().group()));
      sums *= head.read(EntryPart::kValues).reduced(Reduction::kL2);
      return pool(sums.download(), Pooling::kMean, 3);
    };
    return standardised(layer, score_in_order(layer, sinks_, recent_, score_head));
  }

  // As in kvpress, logits are not scaled, and keys and queries of zeros fill a short chunk.
  void add_chunk(const LayerView& layer, int head, int position, Matrix keys,
                 const Matrix& sums) const {
    const int count = keys.count();
    if (count < chunk_) {
      const Matrix filled = Matrix::zeros(layer.backend, chunk_, keys.width());
      filled.slice(0, count) += keys;
      keys = filled;
      const int fillers = layer.shape().group() * (chunk_ - count);
      sums +=
          Matrix::number(layer.backend, static_cast<float>(fillers) / static_cast<float>(chunk_));
    }
    visit_logits(layer, head, {position, position + count}, keys,
                 [&](const Matrix& logits, int /*first_position*/) {
                   sums += logits.softmax({}).columns(0, count).folded(Operation::kAdd);
                 });
  }

  int sinks_;
  int recent_;
  std::string use_;
  std::optional<double> blend_;
  int sketch_;
  int chunk_;
};

}  // namespace

std::unique_ptr<Scorer> make_compactor(Options& options) {
  return std::make_unique<Compactor>(options);
}

}  // namespace kvstress
