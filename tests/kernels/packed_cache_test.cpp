// Attention on caches of every number type.
#include "kernels/formats/block_format.h"
#include "tests/kernels/kernel_support.h"

namespace kvstress::test {
namespace {

// Every type that holds such heads, with some mixtures and some that are rotated by request.
std::vector<KvFormat> formats_for(int head_dim) {
  std::vector<KvFormat> formats;
  for (const KvType& type : kv_types()) {
    const int group = type.keys->residual == Residual::kRequantised ? head_dim : 32;
    formats.push_back(with_group(type.name, group, 32));
    if (head_dim != 64) formats.back().scale = 0.3F;
  }
  for (const auto& [keys, values] : {std::pair{"q8_0", "f16"}, {"f32", "q4_1"}, {"int8", "f32"}})
    formats.push_back(
        {.keys = kv_format_named(keys).keys, .values = kv_format_named(values).values, .group = 6});
  for (const char* type : {"kivi4", "quanto2", "fp8_e5m2"})
    formats.emplace_back(with_group(type, 32, 32)).rotate = Rotate::kOn;
  std::erase_if(formats,
                [&](const KvFormat& format) { return format.why_not(head_dim).has_value(); });
  return formats;
}

std::vector<float> held_entries(const LayerCache& cache) {
  std::vector<float> all = cache.entries_by_slot(0, EntryPart::kKeys);
  append(all, cache.entries_by_slot(0, EntryPart::kValues));
  return all;
}

}  // namespace

TEST_CASE("packed entries read back as the reference rounds them, also after they have moved") {
  const auto backends = all_backends();
  for (const int head_dim : {64, 96, 37}) {
    const AttentionShape shape{
        .query_heads = 2, .kv_heads = 1, .head_dim = head_dim, .score_scale = 0.2F};
    for (const KvFormat& format : formats_for(head_dim)) {
      std::vector<std::vector<float>> outputs;
      std::vector<std::vector<float>> entries;
      for (const auto& backend : backends) {
        INFO(format.name(), ", head_dim ", head_dim, " on ", backend->simd());
        Rng rng(head_dim);
        const Buffer qkv = random_rows(*backend, 110, qkv_width(shape), rng, 2);
        std::unique_ptr<LayerCache> cache = backend->make_cache(shape, {});
        attend(*backend, *cache, qkv.first(70), 70);
        cache = cache->fork({.kv = format});
        attend(*backend, *cache, qkv.slice(70, 5), 1);
        if (!format.is_kivi())
          cache->evict({random_rows(*backend, 1, 75, rng)}, std::vector{55}, {});
        outputs.push_back(attend(*backend, *cache, qkv.slice(75, 35), 1));
        entries.push_back(held_entries(*cache));
        CHECK(largest_error(outputs.back(), outputs.front()) <= 1e-4);
        CHECK(largest_error(entries.back(), entries.front()) == 0);
        const CacheBytes bytes = cache->bytes(0);
        CHECK(bytes.allocated >= bytes.held);
        CHECK(bytes.allocated <= bytes.held + 4 * head_dim * (2 * kPageSlots + 32));
      }
    }
  }
}

TEST_CASE("entries read in registers give the bits of an f32 cache of what they decode to") {
  constexpr int kTokens = 330;
  for (const std::string& simd : simd_targets()) {
    const auto backend = make_cpu_backend({.threads = 2, .simd = simd});
    const AttentionShape shape{
        .query_heads = 7, .kv_heads = 1, .head_dim = 32, .score_scale = 0.2F};
    for (KvFormat format : formats_for(shape.head_dim)) {
      INFO(format.name(), " on ", simd);
      format.rotate = Rotate::kOff;
      const LayerFormat layer = shape.format(format);
      if (layer.keys.rotation || layer.values.rotation) continue;
      Rng rng(4);
      const Buffer qkv = random_rows(*backend, kTokens, qkv_width(shape), rng, 2);
      const auto narrow = backend->make_cache(shape, {.kv = format});
      attend(*backend, *narrow, qkv.first(kTokens - 1), kTokens);
      const std::vector<float> found = attend(*backend, *narrow, qkv.slice(kTokens - 1, 1), 1);

      backend->upload(narrow->entries_by_slot(0, EntryPart::kKeys),
                      qkv.columns(shape.query_width(), 32));
      backend->upload(narrow->entries_by_slot(0, EntryPart::kValues),
                      qkv.columns(shape.query_width() + 32, 32));
      const auto wide = backend->make_cache(shape, {});
      attend(*backend, *wide, qkv.first(kTokens - 1), kTokens);
      CHECK(found == attend(*backend, *wide, qkv.slice(kTokens - 1, 1), 1));
    }
  }
}

TEST_CASE("attention by bf16 products is near the reference's, with the same bits in any block") {
  const AttentionShape shape{.query_heads = 6,
                             .kv_heads = 2,
                             .head_dim = 80,
                             .score_scale = 0.1F,
                             .product_type = NumberType::kBf16};
  const auto attended = [&](Backend& backend, int step) {
    const CacheSpec spec{.attention_sums = true, .kv = kv_format_named("bf16")};
    Rng rng(8);
    const Buffer qkv = random_rows(backend, 301, qkv_width(shape), rng, 2);
    // Pages come back to the pool full of NaNs, for the slots that are not in use yet.
    const Buffer poison = backend.allocate(320, qkv.width);
    backend.upload(std::vector<float>(320 * qkv.width, NAN), poison);
    attend(backend, *backend.make_cache(shape, spec), poison, 320);
    const auto cache = backend.make_cache(shape, spec);
    std::vector<float> all = attend(backend, *cache, qkv, step);
    append(all, backend.download(cache->attention_sums().values));
    return all;
  };
  const auto backend = make_cpu_backend({.threads = 2, .bf16_products = true});
  const std::vector<float> found = attended(*backend, 301);
  CHECK(largest_error(found, attended(*make_reference_backend(), 301)) < 1e-2);
  for (const int step : {1, 7}) CHECK(found == attended(*backend, step));
}

TEST_CASE("forks that decode together from shared pages get the bits that each gets alone") {
  const AttentionShape shape{.query_heads = 6, .kv_heads = 2, .head_dim = 16, .score_scale = 0.2F};
  const CacheSpec spec{.attention_sums = true, .kv = kv_format_named("bf16")};
  for (const int threads : {1, 3}) {
    const auto backend = make_cpu_backend({.threads = threads});
    Rng rng(5);
    const auto parent = backend->make_cache(shape, spec);
    attend(*backend, *parent, random_rows(*backend, 800, qkv_width(shape), rng), 800);
    const Buffer qkv = random_rows(*backend, 4, qkv_width(shape), rng);
    const Buffer out = backend->allocate(4, shape.query_width());
    std::vector<std::unique_ptr<LayerCache>> forks;
    std::vector<AttentionJob> jobs;
    std::vector<float> expected, expected_sums, found_sums;
    for (int fork = 0; fork < 4; ++fork) {
      // Each changes a few pages of its own, and so shares some tiles only in part.
      LayerCache& cache = *forks.emplace_back(parent->fork(spec));
      cache.evict({random_rows(*backend, 2, 800, rng)}, std::vector(2, 800 - 5 * fork), {});
      const auto alone = cache.fork(spec);
      alone->unshare();
      append(expected, attend(*backend, *alone, qkv.slice(fork, 1), 1));
      append(expected_sums, backend->download(alone->attention_sums().values));
      jobs.push_back({&cache, qkv.slice(fork, 1), out.slice(fork, 1)});
    }
    backend->attend(jobs);
    for (const auto& fork : forks)
      append(found_sums, backend->download(fork->attention_sums().values));
    CHECK(backend->download(out) == expected);
    CHECK(found_sums == expected_sums);
  }
}

TEST_CASE("a narrow cache gives the same bits in any size of block") {
  for (const int head_dim : {32, 80}) {
    const AttentionShape shape{
        .query_heads = 3, .kv_heads = 1, .head_dim = head_dim, .score_scale = 0.2F};
    for (const KvFormat& format : formats_for(head_dim)) {
      std::vector<std::vector<float>> results;
      for (const int step : {300, 1, 2, 3}) {
        INFO(format.name(), ", head_dim ", head_dim, ", step ", step);
        Rng rng(4);
        const auto backend = make_cpu_backend({.threads = 1 + step % 2});
        const auto cache = backend->make_cache(shape, {.attention_sums = true, .kv = format});
        results.push_back(
            attend(*backend, *cache, random_rows(*backend, 277, qkv_width(shape), rng, 2), step));
        append(results.back(), backend->download(cache->attention_sums().values));
        CHECK(results.back() == results.front());
      }
    }
  }
}

TEST_CASE(
    "whatever the rotation, attention and policies see what an f32 cache of the rounded entries "
    "shows") {
  RotaryTable rotary({0.9F, 0.1F, 0.01F});
  rotary.reserve(60);
  const AttentionShape shape{.query_heads = 2,
                             .kv_heads = 1,
                             .head_dim = 128,
                             .score_scale = 0.1F,
                             .rotary = &rotary,
                             .gguf_interleaves = true};
  for (const auto& backend : all_backends()) {
    for (const char* type : {"q4_0", "int4_per_token_head", "turboquant_4bit_nc"}) {
      for (const bool reindex : {false, true}) {
        INFO(type, " on ", backend->simd(), ", reindex ", reindex);
        Rng rng(6);
        const Buffer qkv = random_rows(*backend, 40, qkv_width(shape), rng, 2);
        CacheSpec spec{.recent_queries = 4, .reindex = reindex, .kv = kv_format_named(type)};
        const auto rotated = backend->make_cache(shape, spec);
        const std::vector<float> outputs = attend(*backend, *rotated, qkv, 9);
        const std::vector<float> values = rotated->entries_by_slot(0, EntryPart::kValues);
        CHECK(largest_error(values, backend->download(qkv.columns(384, 128))) < 0.5);
        backend->upload(rotated->entries_by_slot(0, EntryPart::kKeys), qkv.columns(256, 128));
        backend->upload(values, qkv.columns(384, 128));
        spec.kv = {};
        const auto plain = backend->make_cache(shape, spec);
        CHECK(largest_error(outputs, attend(*backend, *plain, qkv, 9)) < 1e-5);

        const Scores scores{random_rows(*backend, 1, 40, rng)};
        const auto seen_in = [&](LayerCache& cache) {
          cache.evict(scores, std::vector{25}, {});
          std::vector<float> all = held_entries(cache);
          for (const Scores& own :
               {cache.key_norms(), cache.key_cosines_with_mean(), cache.mean_recent_attention(4)})
            append(all, backend->download(own.values));
          append(all, cache.entries_by_slot(0, EntryPart::kUnrotatedKeys));
          append(all, cache.recent_queries(4));
          append(all, held_entries(*cache.fork(spec)));
          return all;
        };
        CHECK(largest_error(seen_in(*rotated), seen_in(*plain)) < 1e-5);
      }
    }
  }
}

TEST_CASE("a NaN in a key or a value reaches the output, as does a number too large for f16") {
  constexpr int kSize = 32;
  const AttentionShape shape{.query_heads = 1, .kv_heads = 1, .head_dim = kSize};
  for (const auto& backend : all_backends()) {
    const auto last_output = [&](const KvFormat& format, int column, float number) {
      std::vector<float> values(36 * 3 * kSize, 0.5F);
      values[7 * 3 * kSize + column] = number;
      const Buffer qkv = backend->allocate(36, 3 * kSize);
      backend->upload(values, qkv);
      return attend(*backend, *backend->make_cache(shape, {.kv = format}), qkv, 1)[35 * kSize];
    };
    for (const KvFormat& format : formats_for(kSize)) {
      INFO(format.name(), " on ", backend->simd());
      CHECK(std::isnan(last_output(format, kSize, NAN)));
      CHECK(std::isnan(last_output(format, 2 * kSize, NAN)));
      CHECK(std::isfinite(last_output(format, kSize, 1)));
    }
    if (backend->device() == "cpu")
      CHECK(std::isnan(last_output(kv_format_named("f16"), kSize, -1e5F)));
  }
}

}  // namespace kvstress::test
