// Attention, statistics and eviction on one layer's cache.
#include <algorithm>
#include <numeric>

#include "kernels/selection.h"
#include "tests/kernels/kernel_support.h"

namespace kvstress::test {
namespace {

constexpr CacheSpec kEverything = {.recent_queries = 21, .attention_sums = true};

// Reads tokens, evicts at random so that heads are uneven and out of order, and reads more.
// Returns every output and statistic on the way.
std::vector<float> exercise(Backend& backend, const AttentionShape& shape,
                            const CacheSpec& cache_spec, int step, Rng& rng) {
  const auto cache = backend.make_cache(shape, cache_spec);
  std::vector<float> all;
  for (const int tokens : {301, 30, 3}) {
    const Buffer qkv = random_rows(backend, tokens, qkv_width(shape), rng, 2);
    append(all, attend(backend, *cache, qkv, step));
    std::vector<int> keep(shape.kv_heads);
    for (int head = 0; head < shape.kv_heads; ++head)
      keep[head] = cache->entries(head) - 1 - 40 * head;
    cache->evict({random_rows(backend, shape.kv_heads, 400, rng)}, keep, {.sinks = 1});
    for (const Scores& scores :
         {cache->attention_sums(), cache->mean_recent_attention(20), cache->key_norms(),
          cache->key_cosines_with_mean(), cache->count_votes(2, 0.01F)}) {
      append(all, backend.download(scores.values));
    }
    const int seen = cache->tokens_seen();
    append(all, backend.download(cache->recent_attention(0, {seen - 21, seen})));
  }
  return all;
}

std::vector<int> survivors(const std::vector<float>& scores, std::vector<int> positions, int keep,
                           Protection protection) {
  const int tokens_seen = *std::max_element(positions.begin(), positions.end()) + 1;
  for (const SlotMove& move :
       select_survivors(scores.data(), positions, keep, tokens_seen, protection).moves) {
    positions[move.to] = positions[move.from];
  }
  positions.resize(keep);
  std::sort(positions.begin(), positions.end());
  return positions;
}

}  // namespace

TEST_CASE("attention and its statistics match the reference") {
  RotaryTable rotary({0.9F, 0.1F, 0.01F});
  rotary.reserve(400);
  const std::vector<AttentionShape> shapes = {
      {.query_heads = 3, .kv_heads = 1, .head_dim = 64, .score_scale = 0.125F},
      {.query_heads = 2, .kv_heads = 2, .head_dim = 1, .score_scale = 2},
      {.query_heads = 1, .kv_heads = 1, .head_dim = 81, .score_scale = 3},
      {.query_heads = 14, .kv_heads = 2, .head_dim = 7, .window = 19},
      {.query_heads = 6, .kv_heads = 3, .head_dim = 10, .rotary = &rotary},
  };
  for (const AttentionShape& shape : shapes) {
    INFO("head_dim ", shape.head_dim);
    const CacheSpec cache_spec = kEverything | CacheSpec{.reindex = shape.rotary != nullptr};
    check_against_reference(1e-4, [&](Backend& backend, Rng& rng) {
      return exercise(backend, shape, cache_spec, 200, rng);
    });
  }
}

TEST_CASE("attention and its statistics have the same bits for any block size and threads") {
  const AttentionShape shape{.query_heads = 6, .kv_heads = 2, .head_dim = 24, .window = 290};
  for (const std::string& simd : simd_targets()) {
    std::vector<std::vector<float>> results;
    for (const int step : {1000, 1, 2, 19, 129}) {
      INFO(simd, ", step ", step);
      Rng rng(3);
      const auto backend = make_cpu_backend({.threads = 1 + step % 5, .simd = simd});
      results.push_back(exercise(*backend, shape, kEverything, step, rng));
      CHECK(results.back() == results.front());
    }
  }
}

TEST_CASE("sums add up in query order when a long prompt is tallied in several waves") {
  const AttentionShape shape{.query_heads = 4, .kv_heads = 1, .head_dim = 4};
  std::vector<std::vector<float>> sums;
  for (const int step : {1500, 7}) {
    Rng rng(5);
    const auto backend = make_cpu_backend({.threads = 3});
    const auto cache = backend->make_cache(shape, kEverything);
    attend(*backend, *cache, random_rows(*backend, 1500, qkv_width(shape), rng), step);
    sums.push_back(backend->download(cache->attention_sums().values));
  }
  CHECK(sums[0] == sums[1]);
  CHECK(std::accumulate(sums[0].begin(), sums[0].end(), 0.0) == doctest::Approx(1500));
}

TEST_CASE("what a fork does leaves its parent as it was") {
  const AttentionShape shape{.query_heads = 2, .kv_heads = 1, .head_dim = 8};
  const auto backend = make_cpu_backend();
  std::vector<std::vector<float>> results;
  for (const bool disturbed : {false, true}) {
    Rng rng(9);
    const Buffer qkv = random_rows(*backend, 60, qkv_width(shape), rng);
    const auto cache = backend->make_cache(shape, kEverything);
    attend(*backend, *cache, qkv.first(37), 37);
    if (disturbed) {
      const auto fork = cache->fork(kEverything);
      attend(*backend, *fork, qkv.first(9), 9);
      fork->evict(fork->positions(), std::vector{20}, {});
      CHECK(fork->bytes(0).allocated == 32 * 2 * 8 * 4);
    }
    results.push_back(attend(*backend, *cache, qkv.slice(37, 5), 5));
    append(results.back(), backend->download(cache->mean_recent_attention(21).values));
  }
  CHECK(results[0] == results[1]);
}

TEST_CASE("protection outranks scores, the budget outranks protection, and ties keep the newer") {
  const std::vector<int> positions = {5, 0, 3, 1, 4, 2};
  const std::vector<float> scores = {-9, -9, 0.0F, -0.0F, -0.0F, 7};
  CHECK(survivors(scores, positions, 2, {}) == std::vector{2, 4});
  CHECK(survivors(scores, positions, 5, {}) == std::vector{1, 2, 3, 4, 5});
  CHECK(survivors(scores, positions, 3, {.sinks = 1, .recent = 1}) == std::vector{0, 2, 5});
  CHECK(survivors(scores, positions, 3, {.sinks = 2, .recent = 3}) == std::vector{0, 1, 5});
  CHECK(survivors(scores, positions, 1, {.sinks = 2, .recent = 3}) == std::vector{0});
  CHECK(survivors(scores, positions, 5, {.sinks = 9}) == std::vector{0, 1, 2, 3, 4});
}

TEST_CASE("ties are counted as the scores say, and chance favours no position") {
  constexpr int kHeld = 12;
  constexpr int kTrials = 3000;
  std::vector<int> positions(kHeld);
  std::iota(positions.begin(), positions.end(), 0);
  Rng rng(5);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<float> scores(kHeld);
    for (float& score : scores) score = static_cast<float>(rng.between(0, 5));
    const int keep = trial % 2 == 0 ? kHeld - 1 : rng.between(3, kHeld - 2);
    // Position 0 is hidden, 1 is a sink and the last is recent.
    std::vector<float> open(scores.begin() + 2, scores.end() - 1);
    std::sort(open.rbegin(), open.rend());
    CHECK(select_survivors(scores.data(), positions, keep, kHeld,
                           {2, 1, static_cast<Ties>(trial % 3), rng.next(), 1})
              .ties == std::count(open.begin() + keep - 2, open.end(), open[keep - 3]));
    CHECK(select_survivors(scores.data(), positions, kHeld - 1, kHeld, {}).ties ==
          int{std::ranges::count(scores, std::ranges::min(scores)) > 1});
  }

  const std::vector<float> equal(kHeld);
  CHECK(survivors(equal, positions, 2, {}) == std::vector{10, 11});
  CHECK(survivors(equal, positions, 2, {.ties = Ties::kNewer}) == std::vector{0, 1});
  std::vector<int> stays(kHeld);
  int neighbours = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto kept =
        survivors(equal, positions, 2, {.ties = Ties::kRandom, .tie_seed = rng.next()});
    for (const int position : kept) ++stays[position];
    neighbours += int{kept[1] == kept[0] + 1};
  }
  // Each of these has a chance of 1/6, give or take 4 deviations.
  stays.push_back(neighbours);
  for (const int count : stays) CHECK(std::abs(count - kTrials / 6) < 82);
}

TEST_CASE("evicting one entry at a time ends where evicting them at once does") {
  Rng rng(11);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<int> positions(rng.between(3, 40));
    std::iota(positions.begin(), positions.end(), 0);
    rng.shuffle(positions);
    const int count = static_cast<int>(positions.size());
    std::vector<float> scores(count);
    for (float& score : scores) score = static_cast<float>(rng.between(-2, 2));
    const Protection protection{rng.between(0, 5), rng.between(0, 5), static_cast<Ties>(trial % 3),
                                rng.next(), rng.between(0, 4)};
    const int keep = rng.between(1, count - 2);
    const std::vector<int> at_once = survivors(scores, positions, keep, protection);
    for (int held = count; held > keep; --held) {
      for (const SlotMove& move :
           select_survivors(scores.data(), positions, held - 1, count, protection).moves) {
        positions[move.to] = positions[move.from];
        scores[move.to] = scores[move.from];
      }
      positions.pop_back();
    }
    std::sort(positions.begin(), positions.end());
    CHECK(positions == at_once);
  }
}

}  // namespace kvstress::test
