// Every number type on the CUDA back end, against the reference: the same bits, and the same sizes.
#include <map>

#include "kernels/formats/block_format.h"
#include "kernels/gpu_layout.h"
#include "tests/cuda/shim/emulator.h"
#include "tests/kernels/kernel_support.h"

namespace kvstress::test {
namespace {

struct Held {
  std::vector<float> entries;  // By position.
  std::vector<float> computed;
  std::vector<int64_t> bytes;
};

// `by_slot` has the same number of values for each slot.
void append_by_position(std::vector<float>& all, const LayerCache& cache,
                        const std::vector<float>& by_slot) {
  std::map<int, size_t> slots;
  for (const int position : cache.held_positions(0)) slots.emplace(position, slots.size());
  const size_t width = by_slot.size() / slots.size();
  for (const auto& [position, slot] : slots)
    all.insert(all.end(), &by_slot[slot * width], &by_slot[slot * width] + width);
}

void note(const LayerCache& cache, Held& held) {
  for (const EntryPart part : {EntryPart::kKeys, EntryPart::kValues})
    append_by_position(held.entries, cache, cache.entries_by_slot(0, part));
  held.bytes.insert(held.bytes.end(), {cache.bytes(0).allocated, cache.bytes(0).held});
}

// A prompt in `first`, which is converted; then tokens in a fork, around an eviction.
Held live_through(Backend& backend, const AttentionShape& shape, const KvFormat& first,
                  const CacheSpec& spec) {
  const int prompt = spec.kv.is_kivi() ? 2 * spec.kv.residual_entries + 13 : 5;
  Rng rng(shape.head_dim);
  const auto feed = [&](LayerCache& cache, int tokens) {
    return attend(backend, cache, random_rows(backend, tokens, qkv_width(shape), rng, 2), tokens);
  };
  Held held;
  std::unique_ptr<LayerCache> cache = backend.make_cache(shape, {.reindex = true, .kv = first});
  feed(*cache, prompt);
  cache = cache->fork(spec);
  feed(*cache, 1);
  const std::unique_ptr<LayerCache> fork = cache->fork(spec);
  append(held.computed, feed(*fork, 5));
  note(*fork, held);
  const int lost = spec.kv.is_kivi() ? spec.kv.residual_entries : 3;
  fork->evict(fork->positions(), std::vector{fork->entries(0) - lost}, {.sinks = 1});
  append(held.computed, feed(*fork, 4));
  note(*fork, held);
  note(*cache, held);
  for (const Scores& scores : {fork->key_norms(), fork->key_cosines_with_mean()})
    append_by_position(held.computed, *fork, backend.download(scores.values));
  return held;
}

void check_format(AttentionShape shape, const KvFormat& first, const CacheSpec& spec) {
  INFO(spec.kv.name(), " from ", first.name(), ", head_dim ", shape.head_dim);
  emulated_machine().runs_backwards = !emulated_machine().runs_backwards;
  RotaryTable rotary({0.9F, 0.1F, 0.01F});
  rotary.reserve(128);
  shape.rotary = &rotary;
  shape.score_scale = 0.1F;
  const Held expected = live_through(*make_reference_backend(), shape, first, spec);
  const Held found = live_through(*make_cuda_backend(), shape, first, spec);
  CHECK(largest_error(found.entries, expected.entries) == 0);
  CHECK(largest_error(found.computed, expected.computed) <=
        (shape.product_type == NumberType::kF32 ? 2e-5 : 2e-2));
  CHECK(found.bytes == expected.bytes);
  CHECK(found.bytes == live_through(*make_cpu_backend({.threads = 1}), shape, first, spec).bytes);
}

AttentionShape one_head(int head_dim, NumberType products = NumberType::kF32) {
  return {.query_heads = 2,
          .kv_heads = 1,
          .head_dim = head_dim,
          .product_type = products,
          .gguf_interleaves = true};
}

KvFormat with_short_residual(std::string_view name) {
  KvFormat format = kv_format_named(name, NumberType::kBf16);
  if (format.is_kivi()) format.group = 16;
  format.residual_entries = format.is_kivi() ? 16 : 3;
  return format;
}

}  // namespace

TEST_CASE("every type holds the reference's bits, and counts the CPU's bytes") {
  for (const KvType& type : kv_types())
    check_format(one_head(64), {}, {.kv = with_short_residual(type.name)});
}

TEST_CASE("so do odd sizes and groups, mixed types, scales and forced rotations") {
  KvFormat mixed = kv_format_named("int4_per_token_head");
  mixed.values = kv_format_named("fp8").values;
  mixed.scale = 0.3F;
  KvFormat quanto_in_f32 = with_group("quanto2", 5, 2);
  quanto_in_f32.weights = NumberType::kF32;
  for (KvFormat format :
       {with_group("int4", 3), with_group("kivi2", 16, 32), quanto_in_f32, mixed}) {
    check_format(one_head(10), {}, {.kv = format});
    format.rotate = Rotate::kOn;
    check_format(one_head(20), with_group("int8", 7), {.kv = format});
  }
  check_format(one_head(7), {}, {.kv = with_group("int4", 1)});
  check_format(one_head(96), kv_format_named("q8_0"), {.kv = kv_format_named("q5_1")});
  check_format(one_head(256), kv_format_named("q4_0"),
               {.kv = kv_format_named("turboquant_3bit_nc")});
}

TEST_CASE("coded and rotated entries are re-indexed, and go to the tensor cores") {
  for (const char* name : {"q5_0", "int4_per_token_head", "quanto4"}) {
    KvFormat format = kv_format_named(name);
    format.residual_entries = 7;
    check_format(one_head(64), {}, {.reindex = true, .kv = format});
    for (const bool reindex : {false, true})
      check_format(one_head(64, NumberType::kBf16), {}, {.reindex = reindex, .kv = format});
  }
}

TEST_CASE("zeros stay zeros, and an infinity spoils its block, as on the CPU") {
  const AttentionShape shape{.query_heads = 1, .kv_heads = 1, .head_dim = 64};
  std::vector<float> numbers(2 * qkv_width(shape));
  numbers[qkv_width(shape) + 64] = INFINITY;
  numbers[qkv_width(shape) + 128] = 1e6;
  const auto read_back = [&](Backend& backend, const KvFormat& format) {
    const Buffer qkv = backend.allocate(2, qkv_width(shape));
    backend.upload(numbers, qkv);
    const std::unique_ptr<LayerCache> cache = backend.make_cache(shape, {.kv = format});
    attend(backend, *cache, qkv, 2);
    Held held;
    note(*cache, held);
    std::ranges::replace_if(
        held.entries, [](float number) { return !std::isfinite(number); }, -1.0F);
    return held.entries;
  };
  const auto gpu = make_cuda_backend();
  const auto cpu = make_cpu_backend({.threads = 1});
  for (const KvType& type : kv_types()) {
    INFO(type.name);
    const KvFormat format = kv_format_named(type.name);
    CHECK(read_back(*gpu, format) == read_back(*cpu, format));
  }
}

TEST_CASE("a layer of real size takes little more than its figure, in every type") {
  EmulatedMachine& machine = emulated_machine();
  machine.only_counts = true;
  const AttentionShape shape{.query_heads = 32, .kv_heads = 8, .head_dim = 128};
  for (const KvType& type : kv_types()) {
    INFO(type.name);
    const auto backend = make_cuda_backend();
    const Buffer qkv = backend->allocate(8200, qkv_width(shape));
    const CacheSpec spec{.kv = kv_format_named(type.name, NumberType::kBf16)};
    const size_t before = machine.used_bytes;
    std::unique_ptr<LayerCache> cache = backend->make_cache(shape, {});
    const AttentionJob job{cache.get(), qkv, qkv.columns(0, shape.query_width())};
    backend->attend({&job, 1});
    cache = cache->fork(spec);
    const auto taken = static_cast<double>(machine.used_bytes - before);
    const auto figure = static_cast<double>(cache->bytes(0).allocated);
    CHECK(taken >= figure);
    // Positions, growth and a residual with room of its own weigh most beside codes of two bits.
    CHECK(taken <= figure * (type.keys->bits == 16 ? 1.025 : type.keys->bits > 2 ? 1.1 : 1.17));
    // The rest is the types' descriptions.
    CHECK(taken - static_cast<double>(gpu_cache_bytes(shape, spec, 8200, 8200)) <= 4096);
  }
  machine.only_counts = false;
}

}  // namespace kvstress::test
