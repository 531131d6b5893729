// CriticalKV (Feng et al. 2025): after the base's best entries, keep those whose loss would move
// the output most. With scope=layer, which is CriticalAdaKV, the base first sets each head's
// places. Over a base with negative scores, such as knorm, a large norm counts against an entry, as
// in kvpress.
#include <algorithm>
#include <limits>

#include "common/lists.h"
#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"
#include "engine/policies/sharing.h"

namespace kvstress {
namespace {

class CriticalKv final : public WrappedScorer {
 public:
  explicit CriticalKv(Options& options)
      : WrappedScorer(options),
        first_(options.real("first", 0.5, 0, 1, "the share of places that the base's score fills")),
        epsilon_(static_cast<float>(options.real("epsilon", 0.0001, 0, 1,
                                                 "added to the base's score in the second stage"))),
        base_mixes_heads_(read_base(options) == "tova"),
        sharing_(options, base()) {}

  Scores score(const LayerView& layer) const override {
    const Scores of_base = base().score(layer);
    const HostScores by_slot = layer.download(of_base.values);
    const HostScores weighted = score_in_order(layer, [&](const OrderedHead& head) {
      std::vector<float> scores = head.mean_output_norms();
      const std::vector<float> own = head.in_order(by_slot[head.index()]);
      for (size_t i = 0; i < scores.size(); ++i) scores[i] *= own[i] + epsilon_;
      return scores;
    });
    return {of_base.values, layer.upload(weighted).values};
  }

  void adjust(const LayerView& layer, Cut& cut) const override {
    Cut dealt = cut;
    sharing_.deal_places({&layer, 1}, {&dealt, 1});
    const HostScores of_base = layer.download(cut.scores.values);
    HostScores scores = layer.download(cut.scores.second);
    for (int head = 0; head < layer.shape().kv_heads; ++head) {
      const int sure =
          sharing_.heads_compete() ? sharing_.sure_places(cut.keep[head], cut.protection) : 0;
      if (const int first_stage = std::max(sure, share_of(first_, dealt.keep[head]))) {
        const std::vector<uint64_t> ranks =
            survival_ranks(layer, head, of_base[head], cut.protection);
        const uint64_t bar = nth_highest(ranks, first_stage);
        for (size_t slot = 0; slot < ranks.size(); ++slot) {
          if (ranks[slot] >= bar) scores[head][slot] = std::numeric_limits<float>::infinity();
        }
      }
      if (sharing_.heads_compete())
        scores[head] =
            bids(survival_ranks(layer, head, scores[head], cut.protection), dealt.keep[head]);
    }
    cut.scores = layer.upload(scores);
  }

  std::optional<std::string> why_not(Regime regime) const override {
    if (auto reason = base().why_not(regime)) return reason;
    if (cuts_once(regime) || !base_mixes_heads_) return std::nullopt;
    return "its base averages over heads, which hold different entries after the first eviction";
  }
  std::optional<std::string> why_heads_cannot_share() const override {
    if (!sharing_.spans_layers()) return std::nullopt;
    return "its two stages divide the places of one layer";
  }

 private:
  // Scores with which a head wins just `places` when the layer's are dealt: so many are above -1.
  static std::vector<float> bids(const std::vector<uint64_t>& ranks, int places) {
    std::vector<uint64_t> sorted = ranks;
    std::ranges::sort(sorted);
    return list_of(ranks, [&](uint64_t rank) {
      const auto place = sorted.end() - std::ranges::lower_bound(sorted, rank);
      return -static_cast<float>(place) / (static_cast<float>(places) + 0.5F);
    });
  }

  double first_;
  float epsilon_;
  bool base_mixes_heads_;
  Sharing sharing_;
};

}  // namespace

std::unique_ptr<Scorer> make_criticalkv(Options& options) {
  // The norm of the projected value takes the place of the base's own.
  if (read_base(options) == "expected-attention") options.prefer("vnorm", "off");
  return std::make_unique<CriticalKv>(options);
}

}  // namespace kvstress
