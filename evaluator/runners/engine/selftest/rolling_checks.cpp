#include "evaluator/runners/engine/selftest/rolling_checks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/lists.h"

namespace kvstress {
namespace {

class RollingTrial {
 public:
  RollingTrial(Backend& backend, Rng& rng, const RollingStream& stream)
      : backend_(backend), rng_(rng), stream_(stream), draws_(rng.next()) {
    stream_.shape.score_scale = 1 / std::sqrt(static_cast<float>(stream.shape.head_dim));
    cache_ = backend.make_cache(stream_.shape,
                                {.recent_queries = 3, .attention_sums = true, .kv = stream.kv});
    draw_tokens(stream.budget);
    const AttentionJob prompt{cache_.get(), qkv_, out_};
    backend.attend({&prompt, 1});
  }

  AttentionJob next_job() {
    draw_tokens(stream_.tokens);
    const int seen = cache_->tokens_seen();
    RollingEviction rolling{stream_.score, std::vector<Protection>(stream_.tokens)};
    for (int token = 0; token < stream_.tokens; ++token) {
      Protection& protection = rolling.protections[token] = stream_.protection;
      protection.tie_seed = rng_.next();
      protection.first_visible = stream_.shape.first_visible(seen + token + 1);
    }
    if (stream_.score == RollingScore::kFixed) {
      std::vector<int> coming(stream_.tokens);
      std::iota(coming.begin(), coming.end(), seen);
      rolling.held_scores = scores().values;
      rolling.new_scores = fixed_scores(stream_.tokens, [&](int /*head*/) { return coming; });
    }
    return {cache_.get(), qkv_, out_, rolling};
  }

  void go_by_token(const AttentionJob& job) {
    const std::vector<int> keep(stream_.shape.kv_heads, stream_.budget);
    for (int token = 0; token < stream_.tokens; ++token) {
      const AttentionJob one{cache_.get(), qkv_.slice(token, 1), out_.slice(token, 1)};
      backend_.attend({&one, 1});
      cache_->evict(scores(), keep, job.rolling.value().protections[token]);
    }
  }

  // Back ends order their slots as they like, so entries go by position.
  void record(std::vector<float>& results) const {
    append_values(results, backend_.download(out_));
    append_values(results, cache_->recent_queries(3));
    const EvictionCounts counts = cache_->evictions();
    append_values(results,
                  {static_cast<float>(counts.evicted), static_cast<float>(counts.by_ties)});
    const std::vector<float> sums = backend_.download(cache_->attention_sums().values);
    for (int head = 0; head < stream_.shape.kv_heads; ++head) {
      const std::vector<int> positions = cache_->held_positions(head);
      std::vector<int> slots(positions.size());
      std::iota(slots.begin(), slots.end(), 0);
      std::ranges::sort(slots, {}, [&](int slot) { return positions[slot]; });
      for (const int slot : slots) {
        append_values(results,
                      {static_cast<float>(positions[slot]), sums[head * slots.size() + slot]});
      }
    }
  }

 private:
  void draw_tokens(int count) {
    const AttentionShape& shape = stream_.shape;
    qkv_ = exact_rows(backend_, count, shape.query_width() + 2 * shape.kv_width(), rng_);
    out_ = backend_.allocate(count, shape.query_width());
  }

  // They have many ties.
  template <typename PositionsOf>
  Buffer fixed_scores(int count, const PositionsOf& positions_of) const {
    Buffer rows = backend_.allocate(stream_.shape.kv_heads, count);
    for (int head = 0; head < rows.count; ++head) {
      const auto draw = [&](int position) {
        return static_cast<float>(draws_.derive(head).derive(position).between(-3, 3));
      };
      backend_.upload(list_of(positions_of(head), draw), rows.slice(head, 1));
    }
    return rows;
  }

  Scores scores() const {
    switch (stream_.score) {
      case RollingScore::kNegatedKeyNorms:
        return cache_->negated(cache_->key_norms());
      case RollingScore::kAttentionSums:
        return cache_->attention_sums();
      case RollingScore::kLastAttention:
        return cache_->mean_over_heads(cache_->mean_recent_attention(1));
      case RollingScore::kFixed:
        break;
    }
    return {fixed_scores(cache_->most_entries(),
                         [&](int head) { return cache_->held_positions(head); })};
  }

  Backend& backend_;
  Rng& rng_;
  RollingStream stream_;
  Rng draws_;
  std::unique_ptr<LayerCache> cache_;
  Buffer qkv_;
  Buffer out_;
};

std::vector<float> roll_streams(std::span<const RollingStream> streams, Backend& backend,
                                Rng& rng) {
  std::vector<RollingTrial> trials;
  trials.reserve(streams.size());
  for (const RollingStream& stream : streams) trials.emplace_back(backend, rng, stream);
  std::vector<float> results;
  std::vector<AttentionJob> jobs(trials.size());
  for (int round = 0; round < 2; ++round) {
    for (size_t i = 0; i < trials.size(); ++i) jobs[i] = trials[i].next_job();
    if (backend.device() == "reference") {
      for (size_t i = 0; i < trials.size(); ++i) trials[i].go_by_token(jobs[i]);
    } else {
      backend.attend(jobs);
    }
    for (const RollingTrial& trial : trials) trial.record(results);
  }
  return results;
}

}  // namespace

KernelCheck rolling_check(const std::vector<RollingStream>& streams) {
  return {"an eviction after each token of a job", kF32Tolerance,
          [=](Backend& backend, Rng& rng) { return roll_streams(streams, backend, rng); }};
}

std::vector<KernelCheck> rolling_checks(Backend& tested, const SelftestOptions& options) {
  using enum RollingScore;
  const auto heads = [](int query_heads, int kv_heads, int size, std::optional<int> window = {}) {
    return AttentionShape{
        .query_heads = query_heads, .kv_heads = kv_heads, .head_dim = size, .window = window};
  };
  std::vector<RollingStream> streams = {
      {heads(2, 1, 64), kv_format_named("q4_0"), kAttentionSums, 5, 3, Protection{.recent = 2}},
      {heads(2, 2, 7, 9), KvFormat{}, kFixed, 6, 5, Protection{.sinks = 1, .ties = Ties::kRandom}},
      {heads(10, 2, 6), kv_format_named("f16"), kLastAttention, 4, 2, Protection{.recent = 1}},
      {heads(1, 1, 2), KvFormat{}, kNegatedKeyNorms, 9, 1, Protection{.ties = Ties::kNewer}}};
  // A head that passes the size at which back ends divide it.
  if (!options.quick)
    streams.push_back(
        {heads(1, 1, 8), KvFormat{}, kAttentionSums, 255, 4, Protection{.recent = 1}});
  std::erase_if(streams, [&](const RollingStream& stream) {
    return !tested.rolls(*tested.make_cache(stream.shape, {.kv = stream.kv}), /*tokens=*/2);
  });
  if (streams.empty()) return {};
  return {rolling_check(streams)};
}

}  // namespace kvstress
