// Scissorhands (Liu et al. 2023): what recent queries leaned on stays important. The paper's
// printed Algorithm 2 cannot be run as it stands; docs/policies.md gives this reading of it. With a
// `drop` of a few entries, so many evictions are open that the counters of online votes can
// outweigh stored queries. count=low favours young entries.
#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class Scissorhands final : public Scorer {
 public:
  explicit Scissorhands(Options& options)
      : history_(read_history(options)),
        threshold_(
            options.choice("threshold", {"seen", "held", "topk"},
                           "a vote needs 1/tokens seen, 1/entries held, or a place in the top k")),
        top_k_(options.optional_integer("k", "entries/10", 1, Options::kNoLimit,
                                        "with threshold=topk")),
        counts_low_(options.choice("count", {"high", "low"},
                                   "count votes, or against an entry their absence") == "low") {
    if (top_k_ && threshold_ != "topk") options.refuse("k has a meaning only with threshold=topk");
    if (threshold_ == "topk") options.prefer("votes", "recomputed");
    is_online_ = options.choice("votes", {"online", "recomputed"},
                                "counted as queries attend, or at each eviction from stored "
                                "queries") == "online";
    if (is_online_ && threshold_ == "topk")
      options.refuse("threshold=topk is implemented only with votes=recomputed");
  }

  CacheSpec cache_spec() const override { return {.recent_queries = is_online_ ? 0 : history_}; }
  Defaults defaults() const override { return kScissorhandsDefaults; }
  std::optional<Voting> voting() const override {
    return is_online_ ? std::optional(rule()) : std::nullopt;
  }

  Scores score(const LayerView& layer) const override {
    if (layer.cache.entries(0) == 0) return layer.upload(layer.zeros());
    const int seen = layer.cache.tokens_seen();
    const Ballot ballot = rule().ballot(seen, layer.cache.entries(0));
    Scores votes = is_online_             ? layer.cache.votes(ballot)
                   : threshold_ == "topk" ? top_k_votes(layer)
                                          : layer.cache.count_votes(history_, ballot.threshold);
    if (!counts_low_) return votes;
    HostScores scores = layer.download(votes.values);
    for (int head = 0; head < layer.shape().kv_heads; ++head) {
      auto score = scores[head].begin();
      for (const int position : layer.cache.held_positions(head)) {
        *score++ -= static_cast<float>(std::min(history_, seen - position));
      }
    }
    return layer.upload(scores);
  }

 private:
  Voting rule() const { return {history_, threshold_ == "held"}; }

  Scores top_k_votes(const LayerView& layer) const {
    const auto votes = [&](const Matrix& attention, int /*first_position*/) {
      const int k = top_k_.value_or(std::max(1, attention.width() / 10));
      return attention.folded(Operation::kAdd, layer.shape().group())
          .mark_top({.limit = static_cast<double>(k)});
    };
    return layer.upload(score_in_order(
        layer, [&](const OrderedHead& head) { return head.sum_of_attention(history_, votes); }));
  }

  int history_;
  std::string threshold_;
  std::optional<int> top_k_;
  bool counts_low_;
  bool is_online_ = false;
};

}  // namespace

std::unique_ptr<Scorer> make_scissorhands(Options& options) {
  return std::make_unique<Scissorhands>(options);
}

}  // namespace kvstress
