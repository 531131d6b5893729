// One sequence's caches, with the rule that bounds them and the memory that they have taken.
#pragma once

#include <limits>
#include <memory>
#include <vector>

#include "engine/cache/marked_entries.h"
#include "engine/cache/page_selection.h"
#include "engine/cache/vote_schedule.h"
#include "engine/policies/policy.h"
#include "kernels/backend.h"

namespace kvstress {

struct CacheUsage {
  int64_t evicted = 0;  // Entries, over all layers and heads.
  int64_t evicted_by_ties = 0;
  int64_t quantised = 0;  // Of those held now: whose key or value has left f32, or KIVI's residual.
  int64_t skipped = 0;    // The entries that each query of each head did not read, added up.
  int64_t encoded = 0;    // Entries that an encoder holds, over all layers and heads.
  int64_t peak_bytes = 0;
  int64_t peak_policy_bytes = 0;
  int64_t allocated_bytes = 0;  // Now, with the policy's state.
  // Over the steps since begin_answer(), each taken after its eviction.
  double mean_bytes = 0;
  double mean_policy_bytes = 0;
  // The keys, values and biases that attention reads, and a Selector's summaries. Steps from before
  // a Selector began count only if there are no others.
  double read_bytes = 0;
};

// What a model's sequences have in common. It must outlive them.
struct ModelAccess {
  Backend* backend = nullptr;
  std::vector<AttentionWeights> layers;
  int64_t state_bytes = 0;  // See BorrowedConfig.
};

// A policy's scores of a whole sequence. They serve every budget.
struct SequenceScores {
  std::vector<Scores> layers;
  int64_t peak_bytes = 0;  // Of the caches, during any extra passes.
  int64_t peak_policy_bytes = 0;
};

class Sequence {
 public:
  // The metadata must outlive the sequence and its forks.
  Sequence(std::vector<std::unique_ptr<LayerCache>> caches, const CacheSpec& cache_spec,
           const ModelAccess& model, const SampleMetadata& metadata, int length);

  int length() const { return length_; }  // See Engine::start().

  int tokens_seen() const { return layers_.front().cache->tokens_seen(); }
  CacheUsage usage() const;
  // [layer][KV head]: the ascending positions that the next token can see.
  std::vector<std::vector<std::vector<int>>> kept() const;
  std::vector<LayerView> views() const;

  // Takes the cache into the answer's number type. Means are taken from the next token on, or from
  // the last one if its step has begun the answer.
  void begin_answer(const KvFormat& format, bool with_last_token);

  // A copy with the same rule and history.
  Sequence fork() const;
  // A copy that gathers only `cache_spec`, as if it had done so from the start. Nothing may have
  // been evicted yet.
  Sequence fork_with(const CacheSpec& cache_spec) const;
  void unshare();

  // From here on it gathers the votes of these evictions, and drops those of others. None of them
  // may have had a query yet, unless it was being gathered.
  void gather_votes(std::span<const VoteSchedule> schedules);
  // From here on every token is followed by each layer's eviction, so a head that is above its
  // budget already stays so for one more token. A Selector instead chooses what each token reads,
  // and an encoder takes what is held and then each new entry. The policy must outlive it.
  void stream(const Policy& policy, std::vector<Eviction> evictions);

  // Cuts once, or has an encoder take what is held. The policy's state has then served, and is
  // dropped.
  void cut(const Policy& policy, const SequenceScores& scores, std::span<const Eviction> evictions);

  // From here on, each eviction notes which of these positions it drops. Forks take the notes
  // along.
  void follow(std::vector<Span> spans) { followed_ = std::move(spans); }
  const std::vector<DroppedEntry>& dropped(int layer) const { return layers_[layer].dropped; }
  const std::vector<SkippedEntry>& skipped(int layer) const { return layers_[layer].skipped; }
  // From here on these positions stay, or are read, within the same budget: see pin_entries().
  void pin(std::vector<Span> spans) { pinned_ = std::move(spans); }

  // For the forward pass, which announces tokens, appends them to each layer's cache, and then
  // expires or evicts entries when it must.
  void announce(std::span<const int> tokens);
  LayerCache& cache(int layer) { return *layers_[layer].cache; }
  // What a hybrid's other layers remember. Forks share it, so it is replaced and never changed.
  std::shared_ptr<const void>& recurrent_state() { return recurrent_state_; }
  // See FeedOptions::keeps_logits. Forks share it likewise.
  Buffer& next_logits() { return next_logits_; }
  // The job for as many of these tokens as can go in at once. finish_job() must follow it.
  AttentionJob next_job(int layer, Rows qkv, Rows out);
  void finish_job(int layer, const AttentionJob& job);
  bool must_expire(int layer) const;
  void expire(int layer);  // Drops what has left the layer's sliding window.
  bool must_evict(int layer) const;
  void evict(int layer, Rows ahead);  // See LayerView::ahead.
  // Whether a method acts between a token's append and its attention, from here on. The layer's
  // tokens then go through attend_by_token() in place of all the above.
  bool attends_by_token(int layer) const;
  void attend_by_token(int layer, Rows qkv, Rows out);

 private:
  // Memory is accounted by layer, so that it does not depend on how tokens are grouped into
  // blocks; and only before it shrinks, since in between it follows from the number of tokens.
  struct Account {
    int64_t peak_bytes = 0;
    int64_t peak_policy_bytes = 0;
    int tokens_summed = std::numeric_limits<int>::max();
    int64_t summed_bytes = 0;
    int64_t summed_policy_bytes = 0;
    int64_t summed_read_bytes = 0;
    int reads_from = 0;  // Tokens seen as a Selector began. Only later steps' reads are summed.
    // Once it selects in this layer: as of the newest token, which is the only one left to sum.
    int64_t summary_bytes = 0;
    std::optional<int64_t> selected_bytes;

    // The cache has grown with each of those tokens, unless each was followed by an eviction.
    void catch_up(const LayerCache& cache, int up_to_token, bool has_rolled = false);
  };
  struct Layer {
    std::unique_ptr<LayerCache> cache;
    Account account;
    EntryState state;
    std::vector<DroppedEntry> dropped;
    std::vector<VoteSchedule> votes;
    bool has_evicted = false;
    PageSelection selection;
    std::vector<SkippedEntry> skipped;
    int64_t skipped_count = 0;
    int64_t encoded_count = 0;
    bool has_peaked = false;  // The account has seen this cache above its streaming budget.
  };

  Sequence() = default;
  Sequence copy(const CacheSpec& cache_spec) const;
  LayerView view(int layer) const;
  Cut plan_cut(const LayerView& layer, const Scorer& scorer, Scores scores,
               const Eviction& eviction, int keep) const;
  void apply(int layer, const Scorer& scorer, const Cut& cut);
  EditableCache& editable(int layer);
  bool edits(const Policy& policy, int layer) const;
  void encode(int layer, const Policy& policy, const Eviction& budget);
  std::vector<SlotsRead> select(int layer, Rows qkv);
  // Whether the layer streams under a budget that its sliding window does not already meet.
  bool is_bounded(int layer) const;
  bool can_roll(int layer, int tokens) const;
  RollingEviction plan_rolling(int layer, int tokens) const;
  void open_ballots(int layer, int from, int end);
  void change_spec(const CacheSpec& cache_spec);

  std::vector<Layer> layers_;
  const ModelAccess* model_ = nullptr;
  const SampleMetadata* metadata_ = nullptr;
  int length_ = 0;
  std::vector<int> tokens_;
  std::shared_ptr<const void> recurrent_state_;
  Buffer next_logits_;
  CacheSpec cache_spec_;
  int answer_start_ = 0;
  int64_t scoring_peak_bytes_ = 0;
  int64_t scoring_peak_policy_bytes_ = 0;
  const Scorer* streaming_scorer_ = nullptr;  // One that evicts,
  const Policy* streaming_editor_ = nullptr;  // or a policy that keeps all entries.
  std::vector<Eviction> streaming_evictions_;
  std::vector<Span> followed_;
  std::vector<Span> pinned_;
};

}  // namespace kvstress
