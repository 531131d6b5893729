// What a new method implements. Budgets, protection, ties and compaction are not its concern.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/budget.h"
#include "common/options.h"
#include "engine/model/config.h"
#include "engine/policies/layer_view.h"

namespace kvstress {

constexpr int kMaxRecentQueries = 1 << 20;

// A number of entries: fixed, or the budget divided by `divisor` and rounded down.
struct Amount {
  int fixed = 0;
  int divisor = 0;

  int at(int budget) const { return divisor > 0 ? budget / divisor : fixed; }
};

constexpr Amount budget_over(int divisor) { return {.divisor = divisor}; }

// A part of each sample's prompt that is protected, whatever its length. The question's queries are
// stored too.
enum class PromptPart { kNone, kQuestion, kWhole };

struct Defaults {
  Amount sinks{0};
  Amount recent{0};
  Amount drop{1};
  PromptPart kept = PromptPart::kNone;
};

// Those of `scissorhands`. Its baselines take them too, so that only the score differs.
constexpr Defaults kScissorhandsDefaults = {.recent = {10}, .drop = budget_over(2)};

// Keys that several methods take.
int read_history(Options& options);
int read_pool_width(Options& options, int fallback);
// Those of the scorers that expect coming queries to be like those so far.
int read_moment_sinks(Options& options);
int read_future_positions(Options& options);
// That of those that score by the last queries.
int read_query_window(Options& options, int fallback);

// Votes that queries give as they attend, to be counted at the next evictions.
struct Voting {
  int history = 0;
  bool among_held = false;  // A vote takes 1/entries held, and not 1/tokens seen.

  // That of an eviction which comes after `seen` tokens, in heads that hold `held`.
  Ballot ballot(int seen, int held) const {
    return {seen, std::max(0, seen - history), 1.0F / static_cast<float>(among_held ? held : seen)};
  }
};

// An eviction that is about to be made in one layer.
struct Cut {
  Scores scores;
  std::vector<int> keep;  // By KV head. A head that is within its budget keeps all that it holds.
  Protection protection;
  int drop = 1;  // See Eviction.
};

struct EntryParts {
  bool keys = false;
  bool values = false;
};

// What the cache itself does to entries that it already holds.
struct EntryChanges {
  bool reindexed = false;
  bool quantised_late = false;  // At the answer, or as they leave a residual.
};

// That one entry went into another. It only tells `explain` what a rewrite has done.
struct Merge {
  int from = 0;
  int into = 0;
};

// A head on the host, just before an eviction. Its entries are in the order of their positions.
struct RewrittenHead {
  std::vector<int> slots;
  std::vector<int> positions;
  std::vector<float> scores;
  // Ascending. An entry that is behind a sliding window is in neither.
  std::vector<int> staying;
  std::vector<int> leaving;

  // What a method leaves here for the entries that stay goes into the cache.
  Buffer keys;  // Each has rows only if it is among Scorer::rewrites().
  Buffer values;
  std::vector<float> biases;  // With CacheSpec::biases.
  std::vector<Merge> merges;
};

// Feeds tokens on top of the whole cache and then forgets them. After each block of them, `visit`
// sees each layer, with that block's queries as the recent ones.
using ExtraPass = std::function<void(
    std::span<const int> tokens, const std::function<void(const LayerView&, int queries)>& visit)>;

class Scorer {
 public:
  virtual ~Scorer() = default;

  virtual MethodKind kind() const { return MethodKind::kEvicts; }
  virtual Defaults defaults() const = 0;
  // The highest survive. They must not depend on the budget: one call serves a sweep's budgets.
  virtual Scores score(const LayerView& layer) const = 0;
  virtual CacheSpec cache_spec() const { return {}; }
  virtual MetadataRequest metadata_request() const { return {}; }
  // Called once, after the keys that all policies share have been read.
  virtual void expect(EntryChanges /*changes*/) {}
  // For a method that reads LayerCache::votes(). It must leave the number that stay as it is.
  virtual std::optional<Voting> voting() const { return std::nullopt; }

  // For a method whose score() a back end can follow by itself, and so evict at every token without
  // returning to the engine. With RollingScore::kFixed, also the score of a token still to come.
  virtual std::optional<RollingScore> rolling_score() const { return std::nullopt; }
  virtual float fixed_score(const LayerView& /*layer*/, int /*head*/, int position) const {
    return static_cast<float>(position);
  }

  // For a method that does depend on the budget. It may replace the scores, which other budgets
  // share, and keep fewer entries.
  virtual void adjust(const LayerView& /*layer*/, Cut& /*cut*/) const {}

  // For a method that changes the entries that an eviction leaves: the parts that it reads or
  // writes, and the change.
  virtual std::optional<EntryParts> rewrites() const { return std::nullopt; }
  virtual void rewrite(const LayerView& /*layer*/, const Cut& /*cut*/,
                       std::span<RewrittenHead> /*heads*/) const {}

  // For a method that scores by extra passes, in place of score(): the most tokens that one of
  // them feeds, and every layer's scores.
  virtual int extra_pass_tokens(int /*context*/, const SampleMetadata& /*metadata*/) const {
    return 0;
  }
  virtual std::vector<Scores> score_with_extra_passes(std::span<const LayerView> /*layers*/,
                                                      const ExtraPass& /*extra_pass*/) const {
    return {};
  }

  virtual bool reads_inputs() const { return false; }  // See LayerView::input_lengths.

  virtual std::optional<std::string> why_not(Regime /*regime*/) const { return std::nullopt; }
  virtual std::optional<std::string> why_not_on(const ModelConfig& /*model*/) const {
    return std::nullopt;
  }
  // Why heads cannot compete for places on these scores, if so.
  virtual std::optional<std::string> why_heads_cannot_share() const { return std::nullopt; }

  // For a method whose code or calibration is not part of the build: the digest of that.
  virtual std::optional<std::string> source_digest() const { return std::nullopt; }
};

inline constexpr const char* kSameInAllHeads = "it scores all of a layer's heads alike";

inline std::optional<std::string> unless_single_cut(Regime regime, const char* reason) {
  if (cuts_once(regime)) return std::nullopt;
  return reason;
}

// The `base` key, and the scorer that it names, whose own keys are read from the same options.
std::string read_base(Options& options);
std::unique_ptr<Scorer> make_base_scorer(Options& options);

// A method that refines a base scorer, and otherwise is that scorer.
class WrappedScorer : public Scorer {
 public:
  explicit WrappedScorer(Options& options) : base_(make_base_scorer(options)) {}

  Defaults defaults() const override { return base_->defaults(); }
  Scores score(const LayerView& layer) const override { return base_->score(layer); }
  CacheSpec cache_spec() const override { return base_->cache_spec(); }
  MetadataRequest metadata_request() const override { return base_->metadata_request(); }
  std::optional<Voting> voting() const override { return base_->voting(); }

 protected:
  const Scorer& base() const { return *base_; }

 private:
  std::unique_ptr<Scorer> base_;
};

// A method that evicts just what its base does, and rewrites what stays.
class Rewriter : public WrappedScorer {
 public:
  using WrappedScorer::WrappedScorer;

  void adjust(const LayerView& layer, Cut& cut) const override { base().adjust(layer, cut); }
  std::optional<std::string> why_not(Regime regime) const override {
    return base().why_not(regime);
  }
  std::optional<std::string> why_heads_cannot_share() const override {
    return base().why_heads_cannot_share();
  }
};

}  // namespace kvstress
