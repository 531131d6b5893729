// CaM (Zhang et al. 2024), in kvpress's form: an evicted value may be spread over the next entries
// that stay, the likelier the more attention it has had beside theirs. All heads keep the same
// entries. Attention is summed over all queries, where kvpress leaves out the prompt's. kvpress's
// compression_interval is `drop`, and its target_size B + 1 - `drop`.
#include "common/rng.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class Cam final : public Rewriter {
 public:
  explicit Cam(Options& options)
      : Rewriter(options),
        spread_(options.integer("spread", 32, 1, 1 << 20, "entries that share an evicted value")),
        draws_(options.choice("draw", {"random", "half"},
                              "whether a merge is drawn, or made at a chance of 1/2 or more") ==
               "random") {}

  CacheSpec cache_spec() const override {
    return base().cache_spec() | CacheSpec{.attention_sums = true};
  }
  Scores score(const LayerView& layer) const override {
    return layer.cache.mean_over_heads(base().score(layer));
  }
  std::optional<EntryParts> rewrites() const override { return EntryParts{.values = true}; }

  void rewrite(const LayerView& layer, const Cut& cut,
               std::span<RewrittenHead> heads) const override {
    const HostScores sums = layer.download(layer.cache.attention_sums().values);
    Rng rng = Rng(layer.metadata.random_seed)
                  .derive("cam")
                  .derive(layer.index)
                  .derive(layer.cache.tokens_seen());
    for (size_t index = 0; index < heads.size(); ++index) {
      RewrittenHead& head = heads[index];
      const auto attention = [&](int entry) { return sums[index][head.slots[entry]]; };
      for (const int entry : candidates(head, cut.drop)) {
        const auto next = std::ranges::upper_bound(head.staying, entry);
        const std::span targets(next, std::min<ptrdiff_t>(spread_, head.staying.end() - next));
        const auto count = static_cast<float>(targets.size());
        float theirs = 0;
        for (const int target : targets) theirs += attention(target);
        const float chance = attention(entry) * count / theirs;  // A NaN is no chance.
        if (!(draws_ ? rng.fraction() < chance : chance >= 0.5F)) continue;
        for (const int target : targets) {
          for (int i = 0; i < head.values.width; ++i)
            head.values[target][i] += head.values[entry][i] / count;
          head.merges.push_back({entry, target});
        }
      }
    }
  }

  std::optional<std::string> why_not(Regime regime) const override {
    if (cuts_once(regime)) return "it merges only as many entries as a stream drops at a time";
    return base().why_not(regime);
  }
  std::optional<std::string> why_heads_cannot_share() const override { return kSameInAllHeads; }

 private:
  // The best of those that go, the newer first: one for each step between two evictions.
  static std::vector<int> candidates(const RewrittenHead& head, int steps) {
    std::vector<int> best(head.leaving.rbegin(), head.leaving.rend());
    std::ranges::stable_sort(best, std::greater(), [&](int entry) { return head.scores[entry]; });
    best.resize(std::min<size_t>(best.size(), steps));
    return best;
  }

  int spread_;
  bool draws_;
};

}  // namespace

std::unique_ptr<Scorer> make_cam(Options& options) {
  options.prefer("base", "streamingllm");
  return std::make_unique<Cam>(options);
}

}  // namespace kvstress
