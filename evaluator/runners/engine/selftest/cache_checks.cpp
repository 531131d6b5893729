// Attention, its statistics and eviction. Back ends order their slots as they like, so everything
// is compared by position.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/lists.h"
#include "evaluator/runners/engine/selftest/selftest.h"
#include "kernels/formats/block_format.h"

namespace kvstress {
namespace {

struct Scenario {
  AttentionShape shape;
  KvFormat kv;
  int prompt_tokens = 0;
  bool reindex = false;
};

class CacheTrial {
 public:
  CacheTrial(Backend& backend, Rng& rng, const Scenario& scenario)
      : backend_(backend),
        rng_(rng),
        shape_(scenario.shape),
        cache_spec_{.recent_queries = 7,
                    .attention_sums = true,
                    .reindex = scenario.reindex,
                    .query_moments_from = 2,
                    .kv = scenario.kv} {
    rotary_.reserve(scenario.prompt_tokens + 16);
    if (shape_.head_dim >= 2 * rotary_.pairs()) shape_.rotary = &rotary_;
    shape_.score_scale = 1 / std::sqrt(static_cast<float>(shape_.head_dim));
    caches_.push_back(backend.make_cache(shape_, cache_spec_));
  }

  // A prompt; then a fork that is cut unevenly, and the two as one batch.
  std::vector<float> run(int prompt_tokens) && {
    attend(prompt_tokens);
    caches_.push_back(caches_[0]->fork(cache_spec_));
    LayerCache& cut = *caches_[1];
    evict(cut, prompt_tokens / 3, Ties::kOlder);
    const Ballot ballot{.end = prompt_tokens + 6, .first = prompt_tokens + 3, .threshold = 0.011F};
    cut.open_ballots({ballot});
    attend(5);
    evict(cut, 1, Ties::kRandom);
    attend(1);
    record(cut, cut.votes(ballot));
    const EvictionCounts counts = cut.evictions();
    append_values(results_, std::vector{static_cast<float>(counts.evicted),
                                        static_cast<float>(counts.by_ties)});
    record_statistics(cut);
    return std::move(results_);
  }

 private:
  void attend(int tokens) {
    const int rows = tokens * static_cast<int>(caches_.size());
    const Buffer qkv =
        exact_rows(backend_, rows, shape_.query_width() + 2 * shape_.kv_width(), rng_);
    const Buffer out = backend_.allocate(rows, shape_.query_width());
    std::vector<AttentionJob> jobs;
    for (int first = 0; first < rows; first += tokens) {
      jobs.push_back(
          {caches_[first / tokens].get(), qkv.slice(first, tokens), out.slice(first, tokens)});
    }
    backend_.attend(jobs);
    append_values(results_, backend_.download(out));
  }

  // The scores have many ties, and each head loses `count` more entries than the one before.
  void evict(LayerCache& cache, int count, Ties ties) {
    const Rng scores_by_position(rng_.next());
    const Scores scores{backend_.allocate(shape_.kv_heads, cache.most_entries())};
    std::vector<int> keep;
    for (int head = 0; head < shape_.kv_heads; ++head) {
      std::vector<float> row = list_of(cache.held_positions(head), [&](const int position) {
        return static_cast<float>(scores_by_position.derive(position).between(-3, 3));
      });
      backend_.upload(row, scores.values.slice(head, 1).columns(0, cache.entries(head)));
      keep.push_back(cache.entries(head) - count * (head + 1));
    }
    cache.evict(scores, keep, {.sinks = 1, .recent = 2, .ties = ties, .tie_seed = 0x123456789ABC});
  }

  // `by_slot` has the same number of values for each slot.
  void record(const std::vector<int>& positions, const std::vector<float>& by_slot) {
    std::vector<size_t> slots(positions.size());
    std::iota(slots.begin(), slots.end(), 0);
    std::sort(slots.begin(), slots.end(),
              [&](size_t a, size_t b) { return positions[a] < positions[b]; });
    const size_t width = by_slot.size() / positions.size();
    for (const size_t slot : slots)
      results_.insert(results_.end(), &by_slot[slot * width], &by_slot[slot * width] + width);
  }

  void record(const LayerCache& cache, const Scores& scores) {
    for (int head = 0; head < shape_.kv_heads; ++head) {
      record(cache.held_positions(head),
             backend_.download(scores.values.slice(head, 1).columns(0, cache.entries(head))));
    }
  }

  void record_statistics(const LayerCache& cache) {
    for (const Scores& scores :
         {cache.positions(), cache.attention_sums(), cache.mean_recent_attention(7),
          cache.count_votes(3, 0.011F), cache.negated(cache.key_norms()),
          cache.key_cosines_with_mean(), cache.pooled(cache.key_norms(), Pooling::kMean, 5, 3),
          cache.pooled(cache.key_norms(), Pooling::kMax, 3, 1)}) {
      record(cache, scores);
    }
    record(*caches_[0], caches_[0]->mean_over_heads(caches_[0]->key_norms()));

    const int head = shape_.kv_heads - 1;
    const std::vector<int> positions = cache.held_positions(head);
    const int seen = cache.tokens_seen();
    const Span places[] = {{0, 1}, {2, 2}, {2, cache.entries(head) - 1}};
    for (const Buffer& rows : {cache.recent_attention(head, {seen - 7, seen}),
                               cache.read_queries(head, {seen - 7, seen - 1}),
                               cache.read_in_order(head, EntryPart::kKeys, places),
                               cache.read_in_order(head, EntryPart::kUnrotatedKeys, places),
                               cache.read_in_order(head, EntryPart::kValues, places)}) {
      append_values(results_, backend_.download(rows));
    }
    record(positions, cache.entries_by_slot(head, EntryPart::kUnrotatedKeys));
    record(positions, cache.entries_by_slot(head, EntryPart::kValues));
    const QueryMoments moments = cache.query_moments(shape_.query_heads - 1);
    append_values(results_, moments.mean);
    append_values(results_, moments.covariance);
  }

  Backend& backend_;
  Rng& rng_;
  RotaryTable rotary_{{0.9F, 0.1F, 0.01F}};
  AttentionShape shape_;
  CacheSpec cache_spec_;
  std::vector<std::unique_ptr<LayerCache>> caches_;
  std::vector<float> results_;
};

Scenario scenario(int query_heads, int kv_heads, int head_dim, NumberType products,
                  std::string_view kv, int prompt_tokens) {
  return {{.query_heads = query_heads,
           .kv_heads = kv_heads,
           .head_dim = head_dim,
           .product_type = products},
          kv_format_named(kv),
          prompt_tokens};
}

// What entries read back as in each type, after a conversion and after a residual has filled.
std::vector<float> read_back_in(std::span<const KvFormat> formats, Backend& backend, Rng& rng) {
  constexpr int kSize = 64;
  constexpr int kMostTokens = 2 * kPageSlots + 4;
  std::vector<float> numbers(kMostTokens * 3 * kSize);
  // Coarse numbers fall on ties.
  for (float& number : numbers) number = static_cast<float>(rng.between(-64, 60)) / 16;
  const Buffer qkv = backend.allocate(kMostTokens, 3 * kSize);
  const Buffer out = backend.allocate(1, kSize);
  backend.upload(numbers, qkv);
  std::vector<float> all;
  for (const KvFormat& format : formats) {
    auto cache = backend.make_cache({.query_heads = 1,
                                     .kv_heads = 1,
                                     .head_dim = kSize,
                                     .score_scale = 0.02F,
                                     .gguf_interleaves = true},
                                    {});
    const int tokens = format.is_kivi() ? kMostTokens : 6;
    for (int token = 0; token < tokens; ++token) {
      if (token == tokens / 2 - 1) cache = cache->fork({.kv = format});
      const AttentionJob job{cache.get(), qkv.slice(token, 1), out};
      backend.attend({&job, 1});
    }
    for (const EntryPart part : {EntryPart::kKeys, EntryPart::kValues})
      append_values(all, cache->entries_by_slot(0, part));
    append_values(all, backend.download(out));
  }
  return all;
}

// The quick form has those with a residual, which need kernels of their own.
KernelCheck number_types_check(const Backend& tested, bool quick) {
  std::vector<KvFormat> formats;
  for (const KvType& type : kv_types()) {
    KvFormat format = kv_format_named(type.name, NumberType::kBf16);
    if (quick && format.residual() == Residual::kNone) continue;
    if (format.is_kivi()) format.group = kPageSlots;
    format.residual_entries = format.is_kivi() ? kPageSlots : 2;
    if (!tested.why_not(format)) formats.push_back(format);
  }
  return {quick ? "entries in types with a residual" : "entries in every number type that it has",
          kF32Tolerance,
          [=](Backend& backend, Rng& rng) { return read_back_in(formats, backend, rng); }};
}

}  // namespace

std::vector<KernelCheck> cache_checks(const Backend& tested, const SelftestOptions& options) {
  using enum NumberType;
  std::vector<Scenario> scenarios = {
      scenario(2, 2, 7, kF32, "f32", 259), scenario(6, 2, 10, kBf16, "fp8_e4m3", 37),
      scenario(2, 1, 128, kBf16, "bf16", 67), scenario(1, 1, 64, kF16, "f16", 21),
      scenario(5, 1, 81, kF16, "fp8_e5m2", 15)};
  scenarios[0].reindex = true;
  scenarios[1].shape.window = 19;
  if (options.caps_and_sinks) {
    static constexpr float kSinkLogits[] = {0.5F, -3, 4, 2};
    scenarios.push_back(scenario(4, 2, 9, kF32, "f32", 270));
    scenarios.back().shape.soft_cap = 1.5F;
    scenarios.back().shape.sink_logits = kSinkLogits;
  }
  if (!options.quick) {
    scenarios.insert(scenarios.end(),
                     {scenario(1, 1, 256, kBf16, "f32", 33), scenario(9, 1, 1, kF32, "f16", 35),
                      scenario(2, 2, 12, kF16, "f32", 131)});
    scenarios.back().reindex = true;
    // A window that leaves whole tiles behind.
    scenarios.push_back(scenario(2, 1, 20, kBf16, "f32", 150));
    scenarios.back().shape.window = 40;
    // Coded entries on their way to the tensor cores, as stored and with their keys moved.
    scenarios.push_back(scenario(4, 2, 128, kBf16, "q4_0", 67));
    scenarios.push_back(scenario(2, 1, 128, kBf16, "iq4_nl", 35));
    scenarios.back().reindex = true;
  }
  std::vector<KernelCheck> checks;
  for (Scenario& one : scenarios) {
    if (tested.why_not(one.kv)) one.kv = kv_format_named("f16");
    // Tensor cores round the attention weights, and any key that was moved.
    const NumberType products = options.rounds_products ? one.shape.product_type : kF32;
    checks.push_back(
        {fmt::format("attention and eviction, {}:{} heads of {}, {} products, {} cache",
                     one.shape.query_heads, one.shape.kv_heads, one.shape.head_dim,
                     name_of(products), one.kv.name()),
         products == kF32   ? kF32Tolerance
         : products == kF16 ? 4e-3
                            : 2e-2,
         [=](Backend& backend, Rng& rng) {
           return CacheTrial(backend, rng, one).run(one.prompt_tokens);
         }});
  }
  checks.push_back(number_types_check(tested, options.quick));
  return checks;
}

}  // namespace kvstress
