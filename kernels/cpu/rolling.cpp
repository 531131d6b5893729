// An eviction after every token, at close to the speed of a block.
//
// An eviction changes one tile of a head, and tiles are independent. So a stretch of tokens first
// attends to all the whole tiles as a matrix. Then each token in turn is stored and evicts, and
// those still to come attend again to the tile that this changed.
#include <numeric>

#include "common/lists.h"
#include "kernels/cpu/attention.h"

namespace kvstress {
namespace {

constexpr int kMostStretchRows = 8 * kRegisterRows;

// Heads that go in step each keep a stretch's attention, so many of them get short ones.
int longest_stretch(int heads, int group) {
  const int rows = std::min(kMostStretchRows, 4 * kMostStretchRows / heads);
  return std::max(rows / group, ceil_div(kRegisterRows, group));
}

// What a thread keeps for one head during a stretch.
struct alignas(64) RollingHead {
  int index = 0;
  QueryBlock block;
  std::vector<int> changed_tiles;
  // Each token attends to these by itself: those that changed twice, and the last, which always
  // does.
  std::vector<int> restless_tiles;
};

class Roller {
 public:
  Roller(CpuContext context, const AttentionJob& job);
  void run();

 private:
  void roll_in_step(Span heads, Span tokens);
  int next_length(int last, std::span<const RollingHead> heads) const;
  void attend_ahead(std::span<RollingHead> heads, Span stretch);
  void attend(RollingHead& head, Span stretch, int token);
  Selection select(int head, int token) const;
  Selection select_for_all(int token);
  void evict(RollingHead& head, Span stretch, int token, const Selection& selection);
  bool couples_heads() const { return rolling_.score == RollingScore::kLastAttention; }

  CpuContext context_;
  const AttentionJob& job_;
  const RollingEviction& rolling_;
  CpuCache& cache_;
  int first_position_;
  int budget_;
  int whole_tiles_;
  Buffer scores_;  // [head][slot], padded with zeros. Unused if they are the cache's own sums.
};

Roller::Roller(CpuContext context, const AttentionJob& job)
    : context_(context),
      job_(job),
      rolling_(*job.rolling),
      cache_(static_cast<CpuCache&>(*job.cache)),
      first_position_(cache_.tokens_seen()),
      budget_(cache_.entries(0)),
      whole_tiles_(budget_ / kTileSlots),
      scores_(allocate_host_rows(cache_.shape().kv_heads, round_up(budget_ + 1, kWidestPanel))) {
  std::fill_n(scores_.data, scores_.count * scores_.stride, 0.0F);
  const Buffer held = rolling_.score == RollingScore::kNegatedKeyNorms
                          ? cache_.negated(cache_.key_norms()).values
                          : rolling_.held_scores;
  for (int head = 0; head < held.count; ++head) std::copy_n(held[head], budget_, scores_[head]);
}

// A head that has a thread to itself never waits, and stays in that thread's cache. Where heads do
// not go evenly into threads, they take turns with parts of the job.
void Roller::run() {
  const int heads = cache_.shape().kv_heads;
  const int tokens = job_.qkv.count;
  const int threads = context_.threads.usable_threads();
  cache_.admit_queries(job_.qkv);
  if (couples_heads() || threads > heads) return roll_in_step({0, heads}, {0, tokens});
  const int parts = threads / std::gcd(heads, threads);
  for (int first = 0; first < heads * parts; first += threads) {
    context_.threads.run(threads, [&](int thread) {
      const int part = (first + thread) / heads;
      const int head = (first + thread) % heads;
      roll_in_step({head, head + 1}, {tokens * part / parts, tokens * (part + 1) / parts});
    });
  }
}

void Roller::roll_in_step(Span heads, Span tokens) {
  const int count = heads.end - heads.begin;
  thread_local std::vector<RollingHead> reused;
  if (std::ssize(reused) < count) reused.resize(count);
  const std::span<RollingHead> own(reused.data(), count);
  for (int i = 0; i < count; ++i) own[i].index = heads.begin + i;

  Selection for_all;
  const int group = cache_.shape().group();
  int length = std::min(ceil_div(2 * kRegisterRows, group), longest_stretch(count, group));
  for (Span stretch{0, tokens.begin}; stretch.end < tokens.end; length = next_length(length, own)) {
    stretch = {stretch.end, std::min(stretch.end + length, tokens.end)};
    attend_ahead(own, stretch);
    // Threads meet once a token, so each eviction waits for the next token's task.
    for (int token = stretch.begin; token <= stretch.end; ++token) {
      context_.threads.run(count, [&](int i) {
        if (token > stretch.begin)
          evict(own[i], stretch, token - 1,
                couples_heads() ? for_all : select(own[i].index, token - 1));
        if (token < stretch.end) attend(own[i], stretch, token);
      });
      if (couples_heads() && token < stretch.end) for_all = select_for_all(token);
    }
  }
}

// A longer stretch fetches the tiles less often, but finds more of them changed. Its length has no
// effect on the bits.
int Roller::next_length(int last, std::span<const RollingHead> heads) const {
  const int group = cache_.shape().group();
  const int step = ceil_div(kRegisterRows, group);
  size_t changed = 0;
  for (const RollingHead& head : heads) changed += head.changed_tiles.size();
  const bool are_few = 4 * changed <= whole_tiles_ * heads.size();
  return std::clamp(last + (are_few ? step : -step), step,
                    longest_stretch(static_cast<int>(heads.size()), group));
}

void Roller::attend_ahead(std::span<RollingHead> heads, Span stretch) {
  const int count = stretch.end - stretch.begin;
  for (RollingHead& head : heads) {
    HostCache::Queries queries = cache_.newest_queries(
        head.index, job_.qkv.slice(stretch.begin, count), job_.out.slice(stretch.begin, count));
    queries.first_position = first_position_ + stretch.begin;
    if (couples_heads()) queries.tally.totals = scores_[head.index];
    head.block.prepare({.cache = &cache_, .queries = queries, .is_rolling = true});
    // Evictions tend to go round the slots in order, so one restless tile is likely to stay so.
    std::erase_if(head.restless_tiles, [&](int tile) {
      return !holds(head.changed_tiles, tile) || tile >= whole_tiles_;
    });
    head.restless_tiles.resize(std::min<size_t>(1, head.restless_tiles.size()));
    head.restless_tiles.push_back(whole_tiles_);
    head.changed_tiles.clear();
  }
  context_.threads.run(static_cast<int>(heads.size()) * whole_tiles_, [&](int item) {
    RollingHead& head = heads[item / whole_tiles_];
    const int tile = item % whole_tiles_;
    if (!holds(head.restless_tiles, tile)) head.block.attend_tile(context_.simd, tile, {0, count});
  });
}

void Roller::attend(RollingHead& head, Span stretch, int token) {
  const SimdKernels& simd = context_.simd;
  const Rows qkv = job_.qkv.slice(token, 1);
  const Span own{token - stretch.begin, token - stretch.begin + 1};
  const Span position{first_position_ + token, first_position_ + token + 1};
  cache_.admit_entries(head.index, position);
  cache_.store(head.index, qkv);
  for (const int tile : head.restless_tiles) head.block.attend_tile(simd, tile, own);
  head.block.merge_tiles(simd, own);

  const auto add_to = [&](const AttentionTally& tally) {
    for (int tile = 0; tile <= whole_tiles_; ++tile) head.block.tally_tile(simd, tile, own, tally);
  };
  const AttentionTally sums =
      cache_.newest_queries(head.index, qkv, job_.out.slice(token, 1)).tally;
  if (sums.target() != nullptr) add_to(sums);
  float* scores = scores_[head.index];
  if (rolling_.score == RollingScore::kFixed) {
    scores[budget_] = rolling_.new_scores[head.index][token];
  } else if (rolling_.score == RollingScore::kNegatedKeyNorms) {
    scores[budget_] = -cache_.last_key_norm(head.index);
  } else if (rolling_.score == RollingScore::kLastAttention) {
    std::fill_n(scores, budget_ + 1, 0.0F);
    add_to({.totals = scores});
  }
}

Selection Roller::select(int head, int token) const {
  const HostCache::Head& held = cache_.head(head);
  const float* scores =
      rolling_.score == RollingScore::kAttentionSums ? held.attention_sums.data() : scores_[head];
  const Protection& protection = rolling_.protections[token];
  const int seen = first_position_ + token + 1;
  const Span among = context_.simd.find_lowest(scores, held.positions,
                                               {protection.sinks, seen - protection.recent},
                                               protection.first_visible);
  return drop_lowest(scores, held.positions, among, seen, protection);
}

// With weights of 1, a tally has the bits of LayerCache::mean_over_heads().
Selection Roller::select_for_all(int token) {
  float one = 1;
  context_.simd.tally(scores_, {&one, scores_.count, 1, 0}, {}, scores_[0]);
  return select(0, token);
}

void Roller::evict(RollingHead& head, Span stretch, int token, const Selection& selection) {
  cache_.evict_from(head.index, selection, budget_, rolling_.protections[token].first_visible);
  for (const SlotMove move : selection.moves) {
    scores_[head.index][move.to] = scores_[head.index][move.from];
    const int tile = move.to / kTileSlots;
    const bool is_new = !holds(head.changed_tiles, tile);
    if (is_new) head.changed_tiles.push_back(tile);
    if (holds(head.restless_tiles, tile)) continue;
    if (!is_new) {
      head.restless_tiles.push_back(tile);
    } else if (token + 1 < stretch.end) {
      head.block.attend_tile(context_.simd, tile,
                             {token + 1 - stretch.begin, stretch.end - stretch.begin});
    }
  }
}

}  // namespace

// Only the calling thread takes heads in step, so that their scratch is there once.
void run_rolling(CpuContext context, std::span<const AttentionJob* const> jobs) {
  std::vector<const AttentionJob*> side_by_side;
  for (const AttentionJob* job : jobs) {
    if (std::ssize(jobs) >= 2 * context.threads.usable_threads() &&
        job->rolling->score != RollingScore::kLastAttention) {
      side_by_side.push_back(job);
    } else {
      Roller(context, *job).run();
    }
  }
  context.threads.run(static_cast<int>(side_by_side.size()),
                      [&](int index) { Roller(context, *side_by_side[index]).run(); });
}

int64_t rolling_scratch_bytes(const AttentionShape& shape, int entries, int threads) {
  const int64_t rows = int64_t{longest_stretch(shape.kv_heads, shape.group())} * shape.query_heads +
                       int64_t{longest_stretch(1, shape.group())} * shape.group() * threads;
  const int64_t floats =
      rows * (entries / kTileSlots + 2) * (kTileSlots + round_up(shape.head_dim, kWidestPanel));
  return int64_t{sizeof(float)} * (floats + floats / 4);
}

}  // namespace kvstress
