#include "engine/sweep/machine_speed.h"

#include <algorithm>

#include "common/timing.h"
#include "engine/forward/engine.h"

namespace kvstress {
namespace {

template <typename Step>
double fastest_seconds(const Step& step) {
  return std::min({seconds_of(step), seconds_of(step), seconds_of(step)});
}

MachineSpeed time_products(Backend& backend) {
  // Larger than a processor's cache, so that one row of input measures the memory.
  constexpr int kInputs = 1024;
  constexpr int kOutputs = 64 * 1024;
  // Enough that the product is bound by arithmetic.
  const int many_rows = backend.free_device_bytes() ? kBlockTokens : 48;
  const auto zeros = [](int /*first_row*/, int rows, std::byte* out) {
    std::fill_n(out, size_t{2} * kInputs * rows, std::byte{0});
  };
  const Linear weights{backend.pack({kOutputs, kInputs, NumberType::kBf16, zeros})};
  const Buffer x = backend.allocate(many_rows, kInputs);
  const Buffer out = backend.allocate(many_rows, kOutputs);
  backend.upload(std::vector<float>(static_cast<size_t>(many_rows) * kInputs, 1), x);
  const auto seconds_for = [&](int rows) {
    return fastest_seconds([&] {
      backend.linear(x.first(rows), weights, out.first(rows), Store::kOverwrite);
      backend.download(out.first(1).columns(0, 1));  // A GPU has only queued the work.
    });
  };
  return {.flops_per_second = 2.0 * many_rows * kInputs * kOutputs / seconds_for(many_rows),
          .bytes_per_second = static_cast<double>(weights.matrix->bytes) / seconds_for(1)};
}

// One layer of the model's attention, with next to nothing around it.
ModelConfig attention_alone(const ModelConfig& model) {
  constexpr int kWidth = 16;
  return {.model_type = "llama",
          .vocab_size = kWidth,
          .hidden_size = kWidth,
          .embedding_size = kWidth,
          .query_heads = model.query_heads,
          .kv_heads = model.kv_heads,
          .head_dim = model.head_dim,
          .mlp_size = kWidth,
          .max_positions = model.max_positions,
          .norm_epsilon = 1e-5F,
          .rotary = RotaryConfig{{0.1F}},
          .layers = {{.score_scale = model.layers[0].score_scale}}};
}

double seconds_per_eviction(Engine& engine, const Policy& policy, int budget) {
  constexpr int kTimedTokens = 48;
  std::vector<int> tokens(budget + 1);
  for (int i = 0; i <= budget; ++i) tokens[i] = i % engine.config().vocab_size;
  Sequence sequence = engine.start(policy.cache_spec());
  sequence.stream(policy, {policy.eviction(budget)});
  const auto feed = [&](int count) {
    engine.feed(std::array{Feed{&sequence, std::span(tokens).first(count), /*predictions=*/1}});
  };
  feed(budget + 1);
  return fastest_seconds([&] { feed(kTimedTokens); }) / kTimedTokens;
}

// A line through two sizes of cache.
EvictionPrice time_evictions(Engine& engine, const Policy& policy, double flops_per_second) {
  constexpr int kFewEntries = 64;
  const int many_entries = engine.backend().free_device_bytes() ? 8192 : 1024;
  const double with_few = seconds_per_eviction(engine, policy, kFewEntries);
  const double with_many = seconds_per_eviction(engine, policy, many_entries);
  const double slope = std::max(0.0, (with_many - with_few) / (many_entries - kFewEntries));
  const double arithmetic =
      4.0 * engine.config().query_heads * engine.config().head_dim / flops_per_second;
  return {std::max(0.0, with_few - slope * kFewEntries), std::max(0.0, slope - arithmetic)};
}

}  // namespace

MachineSpeed measure_machine_speed(Backend& backend, const ModelConfig& model, const KvFormat& kv) {
  MachineSpeed speed = time_products(backend);
  if (kv.is_kivi()) return speed;  // No policy evicts from it.
  const ModelConfig config = attention_alone(model);
  Engine engine(config, random_model_weights(config, model.stated_type, 0), backend);
  speed.rolling = time_evictions(engine, Policy("h2o", {kv}), speed.flops_per_second);
  speed.stepwise = time_evictions(engine, Policy("keydiff:drop=1", {kv}), speed.flops_per_second);
  return speed;
}

}  // namespace kvstress
