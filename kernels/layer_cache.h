// One layer's entries for one sequence. A back end decides how they are stored; the engine and
// the policies see only these operations.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/model_types.h"
#include "common/script.h"
#include "kernels/buffer.h"
#include "kernels/kv_format.h"

namespace kvstress {

// The cosines and sines of rotary positions. Component i of a head pairs with i + pairs().
class RotaryTable {
 public:
  // Without frequencies it stands for a rotation that is not known, and moving a head throws.
  explicit RotaryTable(std::vector<float> frequencies);
  void require_known() const;

  int pairs() const { return static_cast<int>(frequencies_.size()); }
  float frequency(int pair) const { return frequencies_[pair]; }
  int positions() const { return static_cast<int>(table_.size()) / (2 * pairs()); }
  // Tables with the same id have the same rows.
  uint64_t id() const { return id_; }
  // Makes the rows of positions below `positions`. Not safe while kernels run.
  void reserve(int positions);
  // pairs() cosines, then pairs() sines.
  const float* row(int position) const { return &table_[2 * frequencies_.size() * position]; }

  // Moves an already rotated head by `distance` positions, either way. Its components are `stride`
  // floats apart. A distance of zero changes no bit.
  void shift(float* head, int stride, int distance) const;

 private:
  std::vector<float> frequencies_;
  uint64_t id_ = 0;
  std::vector<float> table_;
};

// The sums that give the mean and covariance of vectors of `size` components: one a component, and
// one for each product in the lower triangle.
constexpr int moment_count(int size) { return size * (size + 3) / 2; }

struct AttentionShape {
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float score_scale = 1;
  std::optional<int> window;                   // Position i sees j only if i - j < window.
  const RotaryTable* rotary = nullptr;         // None if positions are learned.
  NumberType product_type = NumberType::kF32;  // What tensor cores may round a prompt to.
  // Only borrowed models have these two, and they never run on the CUDA back end.
  float soft_cap = 0;  // If set, a scaled score x becomes soft_cap · tanh(x / soft_cap).
  // By query head, or none: a score that joins the softmax, and has no entry.
  std::span<const float> sink_logits;
  // For formats that differ by layer. See LayerTraits.
  int layer = 0;
  int layers = 1;
  bool in_hybrid = false;
  std::array<float, 2> stated_scales = {1, 1};
  bool gguf_interleaves = false;

  LayerFormat format(const KvFormat& kv) const {
    return kv.in_layer(
        {head_dim, layer, layers, window.has_value(), in_hybrid, stated_scales, gguf_interleaves});
  }
  int group() const { return query_heads / kv_heads; }
  int query_width() const { return query_heads * head_dim; }
  int kv_width() const { return kv_heads * head_dim; }
  // How many of the entries so far the next token can see, and the oldest position among them.
  int most_visible() const { return window ? *window - 1 : std::numeric_limits<int>::max(); }
  int first_visible(int tokens_seen) const { return std::max(0, tokens_seen - most_visible()); }
};

// How a cache stores its entries, and what it gathers beside them. Gathering never alters the
// output.
struct CacheSpec {
  int recent_queries = 0;
  bool attention_sums = false;
  bool reindex = false;  // After an eviction, entries attend as if their positions had no gaps.
  std::optional<int> query_moments_from;  // The position from which queries count towards them.
  KvFormat kv;
  int state_per_entry = 0;    // Floats that the policy holds itself. The cache only counts them.
  bool keeps_hidden = false;  // Entries stay behind a sliding window, for stored queries to see.
  bool biases = false;        // Each entry has a number that is added to its logits, at first 0.

  // What is still needed after a single cut.
  CacheSpec after_cut() const { return {.reindex = reindex, .kv = kv, .biases = biases}; }
  // Whether one cache can serve both, and what that cache needs.
  bool agrees_with(const CacheSpec& other) const;
  CacheSpec operator|(const CacheSpec& other) const;
};

enum class EntryPart { kKeys, kUnrotatedKeys, kValues };

// Of one query head, before the rotation.
struct QueryMoments {
  std::vector<float> mean;
  std::vector<float> covariance;  // [head_dim][head_dim], divided by the number of queries.
};

constexpr int size_of(Span span) { return span.end - span.begin; }
int total_size(std::span<const Span> spans);
inline bool is_within(std::span<const Span> spans, int position) {
  return std::ranges::any_of(
      spans, [&](Span span) { return position >= span.begin && position < span.end; });
}

// Of a head that has these positions by slot: its slots, oldest first.
std::vector<int> slots_by_position(std::span<const int> positions);

// One value per KV head and slot. Slots need not be in the order of positions.
struct Scores {
  Buffer values;  // [kv_heads][the most entries that a head holds]
  Buffer second;  // Likewise, for a policy that selects in two stages.
};

// Which of two equal scores goes.
enum class Ties { kOlder, kNewer, kRandom };

// What ranks entries beside their scores.
struct Protection {
  // These outrank every score: first the oldest `sinks` tokens, then the newest `recent`.
  int sinks = 0;
  int recent = 0;
  Ties ties = Ties::kOlder;
  uint64_t tie_seed = 0;
  int first_visible = 0;  // Older entries are behind a sliding window, and go before all others.
};

// Over a layer's heads. An entry that goes from behind a sliding window is not evicted.
struct EvictionCounts {
  int64_t evicted = 0;
  int64_t by_ties = 0;  // Those that scored the same as an entry of their head that stayed.
};

// The queries at positions `first` to `end` - 1 each vote, as they attend, for the entries that
// they give at least `threshold`.
struct Ballot {
  int end = 0;
  int first = 0;
  float threshold = 0;

  auto operator<=>(const Ballot&) const = default;  // NOLINT(modernize-use-nullptr)
  constexpr bool takes(int position) const { return position >= first && position < end; }
};
using VoteCount = uint16_t;

// Entries are allocated for this many slots of a head at a time.
constexpr int kPageSlots = 16;

enum class Pooling { kMean, kMax };

struct CacheBytes {
  int64_t allocated = 0;  // For keys and values.
  int64_t held = 0;       // The part of that in use.
  int64_t policy = 0;     // What the CacheSpec asked for, and the votes.
  int64_t biases = 0;     // The part of that which attention reads.
};

// What a layer takes whose heads each hold `entries`.
CacheBytes cache_bytes(const AttentionShape& shape, const CacheSpec& cache_spec, int entries,
                       int tokens_seen, int ballots = 0);

// The most that a head holds on its way to `entries`, if only its sliding window drops any.
int most_held(const AttentionShape& shape, const CacheSpec& cache_spec, int entries);

class LayerCache {
 public:
  virtual ~LayerCache() = default;

  virtual const AttentionShape& shape() const = 0;
  const LayerFormat& format() const { return format_; }
  virtual int tokens_seen() const = 0;
  virtual int entries(int head) const = 0;
  int most_entries() const;
  // Now, or as it was some appended tokens ago, if nothing has been evicted since.
  virtual CacheBytes bytes(int tokens_ago) const = 0;
  // By slot, copied to the host.
  virtual std::vector<int> held_positions(int head) const = 0;
  // How many of the head's entries lie in each span of positions.
  virtual std::vector<int> count_within(int head, std::span<const Span> spans) const;

  // A copy that goes its own way. It can need no more than this cache has gathered, but it can
  // take the entries into another number type, unless they are in KIVI's.
  virtual std::unique_ptr<LayerCache> fork(const CacheSpec& cache_spec) const = 0;

  // Stops sharing memory with forks, as if it had read its tokens by itself.
  virtual void unshare() = 0;

  // Leaves keep[head] entries: the protected ones, then the highest scores. The memory of the
  // others is given back. KIVI can lose only its oldest entries, whole residuals at a time.
  virtual void evict(const Scores& scores, std::span<const int> keep, Protection protection) = 0;
  // So far. A fork takes them along.
  virtual EvictionCounts evictions() const = 0;

  // From here on each entry has a counter for each of these, which ascend. One that is open already
  // keeps its votes, also in a fork.
  void open_ballots(std::vector<Ballot> ballots);
  const std::vector<Ballot>& ballots() const { return ballots_; }

  // What policies compose. Attention is averaged over a KV head's query heads, and that of recent
  // queries is recomputed, causally, over what is held now.
  virtual Scores positions() const = 0;
  virtual Scores attention_sums() const = 0;
  virtual Scores mean_recent_attention(int queries) const = 0;
  // How many of the last `queries` give an entry at least `threshold`.
  virtual Scores count_votes(int queries, float threshold) const = 0;
  // The same as they voted, of a ballot that is open.
  Scores votes(const Ballot& ballot) const;
  virtual Scores key_norms() const = 0;
  virtual Scores key_cosines_with_mean() const = 0;

  virtual Scores negated(Scores scores) const = 0;
  // The heads must hold the same positions in the same slots.
  virtual Scores mean_over_heads(Scores scores) const = 0;
  // Over `width` neighbours by position, zero-padded. The last `recent` tokens take no part.
  virtual Scores pooled(Scores scores, Pooling pooling, int width, int recent) const = 0;

  // For scores that are written in Algebra's operations. Entries come in the order of positions,
  // and `places` count them from the oldest. Keys are as attention reads them, or with no rotation.
  virtual Buffer read_in_order(int head, EntryPart part, std::span<const Span> places) const = 0;
  // These two have a row for each query head of the group, token after token. Queries are as they
  // were rotated, and attention has a column for each entry.
  virtual Buffer read_queries(int head, Span positions) const = 0;
  virtual Buffer recent_attention(int head, Span positions) const = 0;
  virtual QueryMoments query_moments(int query_head) const = 0;

  // For what works on the host, such as policies in Python.
  // One part of a head's last rows.size() slots, each to its row of `to`, which is on the host.
  virtual void copy_to_host(int head, EntryPart part, std::span<const int> rows, Rows to) const = 0;
  std::vector<float> entries_by_slot(int head, EntryPart part) const;  // All: [slot][head_dim].
  // Those of the last `count` tokens, as they were rotated: [token][query head][head_dim].
  virtual std::vector<float> recent_queries(int count) const = 0;

 protected:
  // For a new cache, or a fork that changes its type. Says whether the entries held so far must be
  // stored again.
  bool set_format(const AttentionShape& shape, const KvFormat& kv, int tokens_seen);
  // From the number of entries in each head alone, without its first `left_out`.
  CacheBytes counted_bytes(const CacheSpec& cache_spec, int tokens_ago, int left_out = 0) const;
  // For each of ballots(): its index among those before, or -1 if it is new.
  virtual void carry_votes(std::span<const int> sources) = 0;
  virtual Scores votes_at(int index) const = 0;

 private:
  LayerFormat format_;
  std::vector<Ballot> ballots_;
};

// `sums` has those of the `size` components, then those of the lower triangle of their products,
// row by row. With no vector counted, the moments are zeros.
QueryMoments moments_of(std::span<const double> sums, size_t size, int count);

// The running mean and covariance of vectors. Sums are in double, as a query's mean can be far
// larger than its spread.
class MomentSums {
 public:
  explicit MomentSums(int size) : size_(size), sums_(moment_count(size)) {}

  void add(std::span<const float> vector);
  const std::vector<double>& sums() const { return sums_; }
  QueryMoments moments() const { return moments_of(sums_, size_, count_); }

 private:
  size_t size_;
  int count_ = 0;
  std::vector<double> sums_;
};

}  // namespace kvstress
