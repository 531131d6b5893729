// A baseline for Scissorhands: a query votes for the fewest entries that hold most of its
// attention.
#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class Nucleus final : public Scorer {
 public:
  explicit Nucleus(Options& options)
      : history_(read_history(options)),
        mass_(options.real("p", 0.9, 1e-6, 1, "the share of attention that a nucleus holds")),
        trims_(options.flag("trim", false, "an eviction also removes every entry with no vote")) {
    if (trims_ && options.name() != "nucleus")
      options.refuse("trim=on needs the scores of nucleus itself");
  }

  CacheSpec cache_spec() const override { return {.recent_queries = history_}; }
  Defaults defaults() const override { return kScissorhandsDefaults; }

  Scores score(const LayerView& layer) const override {
    const int group = layer.shape().group();
    const auto votes = [&](const Matrix& attention, int /*first_position*/) {
      // Entries below this hold under 1 - p between them, so the nucleus ends before them.
      const auto negligible = static_cast<float>(group * (1 - mass_) / attention.width() / 2);
      return attention.folded(Operation::kAdd, group)
          .mark_top({.limit = group * mass_, .by_sum = true, .floor = negligible});
    };
    return layer.upload(score_in_order(
        layer, [&](const OrderedHead& head) { return head.sum_of_attention(history_, votes); }));
  }

  void adjust(const LayerView& layer, Cut& cut) const override {
    if (!trims_) return;
    const HostScores votes = layer.download(cut.scores.values);
    const uint64_t one_vote = survival_rank(1, 0, 1, {});
    for (int head = 0; head < layer.shape().kv_heads; ++head) {
      if (cut.keep[head] == layer.cache.entries(head)) continue;
      const std::vector<uint64_t> ranks = survival_ranks(layer, head, votes[head], cut.protection);
      const auto worthy =
          std::ranges::count_if(ranks, [&](uint64_t rank) { return rank >= one_vote; });
      cut.keep[head] = std::min(cut.keep[head], static_cast<int>(worthy));
    }
  }

  std::optional<std::string> why_heads_cannot_share() const override {
    return trims_ ? std::optional("with trim=on each head finds its own size") : std::nullopt;
  }

 private:
  int history_;
  double mass_;
  bool trims_;
};

}  // namespace

std::unique_ptr<Scorer> make_nucleus(Options& options) {
  return std::make_unique<Nucleus>(options);
}

}  // namespace kvstress
