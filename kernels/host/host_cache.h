// The book-keeping of a cache in the host's memory: positions, policy state and eviction. How keys
// and values are stored, and the arithmetic on them, is left to each back end.
#pragma once

#include <memory>

#include "kernels/buffer.h"
#include "kernels/editable_cache.h"
#include "kernels/host/host_memory.h"
#include "kernels/selection.h"

namespace kvstress {

// What becomes of the attention that queries give: per slot, it is added up in query order.
struct AttentionTally {
  float* totals = nullptr;
  // If set, a query adds 1 where its attention is at least this, and nothing elsewhere.
  std::optional<float> vote_threshold;
  std::span<const Ballot> ballots;
  std::vector<VoteCount>* votes = nullptr;  // One list for each of them.

  // What it writes to. Null if nothing is wanted.
  const void* target() const {
    return totals != nullptr ? static_cast<const void*>(totals) : votes;
  }
  // `shares` is the query's attention to the slots from `first_slot` on, averaged over its group.
  void add_votes(int position, int first_slot, std::span<const float> shares) const;
};

class HostCache : public EditableCache {
 public:
  // All by slot.
  struct alignas(64) Head {
    std::vector<int> positions;
    std::vector<float> attention_sums;
    std::vector<float> biases;
    std::vector<std::vector<VoteCount>> votes;  // For each open ballot.
    // With CacheSpec::reindex: the positions by which to move each key forward when it is read.
    // That closes the gaps, while stored keys are rotated only once and new tokens keep their
    // numbers.
    std::vector<int> shifts;
    bool has_gaps = false;  // Whether any of those is not 0. A sliding window alone leaves none.
    std::vector<MomentSums> moments;  // By query head of the group, and not by slot.
    // With Residual::kRequantised: the key and the value of each token that has not been quantised
    // yet, by position. They stand in for what its slot holds.
    std::vector<std::byte> exact;
    EvictionCounts evictions;
  };

  // Queries of one KV head's group, for consecutive tokens.
  struct Queries {
    int head = 0;
    Rows rows;
    int first_position = 0;
    // What is wanted. Each may be left empty.
    Rows out;
    AttentionTally tally;
    Rows attention;  // [token × group + member][slot]
    // For one token that wants only `out`: by member of the group. Empty for all slots.
    std::span<const SlotsRead> reading;
  };

  const Head& head(int index) const { return heads_[index]; }
  // Whether a head's keys must be moved by its shifts.
  bool is_shifted(int head) const { return cache_spec_.reindex && heads_[head].has_gaps; }
  // Moves a stored query to the place of the newest held entry that is not after it.
  int query_shift(int head, int position) const;

  // Books the tokens of `qkv`. Then each head stores its part, and may do so beside the others.
  void admit(Rows qkv);
  // The two halves of that, for heads that take the tokens each at its own pace.
  void admit_queries(Rows qkv);
  void admit_entries(int head, Span positions);
  void store(int head, Rows qkv);
  // What one head of the tokens just admitted has to do.
  Queries newest_queries(int head, Rows qkv, Rows out);
  // evict() for one head, which may do so beside the others.
  void evict_from(int head, const Selection& selection, int keep, int first_visible);

  const AttentionShape& shape() const final { return shape_; }
  int tokens_seen() const final { return tokens_seen_; }
  int entries(int head) const final { return static_cast<int>(heads_[head].positions.size()); }
  CacheBytes bytes(int tokens_ago) const final;
  std::vector<int> held_positions(int head) const final { return heads_[head].positions; }
  std::unique_ptr<LayerCache> fork(const CacheSpec& cache_spec) const final;
  void evict(const Scores& scores, std::span<const int> keep, Protection protection) final;
  EvictionCounts evictions() const final;

  void append_token(Rows qkv) final;
  void attend_newest(Rows qkv, Rows out, std::span<const SlotsRead> reading) final;
  void rewrite(int head, int slot, EntryPart part, const float* vector) final;
  std::span<const float> biases(int head) const final { return heads_[head].biases; }
  void set_bias(int head, int slot, float bias) final { heads_[head].biases[slot] = bias; }
  void encode(int count, std::shared_ptr<const EncodedEntries> form) final;
  int encoded_entries() const final { return encoded_.empty() ? 0 : encoded_.back().end; }

  Scores positions() const final;
  Scores attention_sums() const final;
  Scores mean_recent_attention(int queries) const final;
  Scores count_votes(int queries, float threshold) const final;
  Scores negated(Scores scores) const final;
  Scores mean_over_heads(Scores scores) const final;
  Scores pooled(Scores scores, Pooling pooling, int width, int recent) const final;
  void copy_to_host(int head, EntryPart part, std::span<const int> rows, Rows to) const final;
  std::vector<float> recent_queries(int count) const final;
  QueryMoments query_moments(int query_head) const final;
  Buffer read_in_order(int head, EntryPart part, std::span<const Span> places) const final;
  Buffer read_queries(int head, Span positions) const final;
  Buffer recent_attention(int head, Span positions) const final;

 protected:
  HostCache(const AttentionShape& shape, const CacheSpec& cache_spec);

  Scores zero_scores() const;
  void unshare_queries();
  // Writes that part's components, `stride` floats apart, if the residual has the position.
  void copy_if_exact(int head, int position, EntryPart part, float* to, int stride) const;

  // The same for one of the encoded entries.
  void decode(int head, int slot, EntryPart part, float* to, int stride) const;

  // A back end stores only the entries that follow the encoded ones.
  virtual std::unique_ptr<HostCache> clone() const = 0;
  virtual int64_t allocated_bytes(int head) const = 0;
  // Empties the head's storage, which from now on is in format().
  virtual void start_afresh(int head) = 0;
  // These three know vectors only as they are stored: in the format's rotation, and not shifted.
  virtual void overwrite(int head, int slot, EntryPart part, const float* vector) = 0;
  virtual void append(int head, int slot, const float* key, const float* value) = 0;
  virtual void copy_stored(int head, EntryPart part, std::span<const int> rows, Rows to) const = 0;
  // Makes the moves, then frees every slot from `keep` on.
  virtual void compact(int head, std::span<const SlotMove> moves, int keep) = 0;
  virtual void compute_attention(std::span<const Queries> queries) const = 0;

 private:
  // By slot, a row each.
  struct HeadEntries {
    Buffer keys;
    Buffer values;
  };
  struct EncodedRun {
    int first;  // Slots.
    int end;
    std::shared_ptr<const EncodedEntries> form;
  };

  void carry_votes(std::span<const int> sources) final;
  Scores votes_at(int index) const final;
  // Up to `most` of them from `position` on; fewer where the ring wraps around.
  Queries stored_queries(int head, int position, int most) const;
  HeadEntries stored_entries(int head, int first_slot = 0) const;
  // From the stored form of that part to the one that policies see.
  void restore(int head, int slot, EntryPart part, float* stored) const;
  // Takes vectors in the model's own basis.
  void put(int head, int slot, const float* key, const float* value, bool is_new);
  void requantise(int head);
  Scores tally_recent(int queries, std::optional<float> vote_threshold) const;
  void keep_queries(int count);
  void update_shifts(int head);

  AttentionShape shape_;
  CacheSpec cache_spec_;
  int tokens_seen_ = 0;
  std::vector<Head> heads_;
  std::vector<EncodedRun> encoded_;
  int64_t encoded_bytes_ = 0;
  // A ring: position p has row p % CacheSpec::recent_queries. Forks share it until one of them
  // writes.
  std::shared_ptr<std::vector<float>> queries_;
};

}  // namespace kvstress
