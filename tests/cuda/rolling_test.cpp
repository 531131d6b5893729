// Evicting after each token inside one launch, against the reference going token by token.
#include "evaluator/runners/engine/selftest/rolling_checks.h"
#include "kernels/formats/block_format.h"
#include "tests/cuda/shim/emulator.h"
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

void check_rolling(const std::vector<RollingStream>& streams, uint64_t seed) {
  emulated_machine().runs_backwards = seed % 2 == 1;
  const KernelCheck check = rolling_check(streams);
  Rng for_reference(seed);
  Rng for_gpu(seed);
  CHECK(largest_error(check.compute(*make_cuda_backend(), for_gpu),
                      check.compute(*make_reference_backend(), for_reference)) <= 2e-5);
}

// Those of a prompt's second half, which is all past the budget.
int64_t launches_to_stream(const char* name, int tokens) {
  const ModelConfig config = tiny_config(2);
  Engine engine(config, tiny_weights(config), make_cuda_backend());
  const Policy policy(name);
  Sequence sequence = engine.start(policy.cache_spec());
  sequence.stream(policy, policy.layer_evictions(tokens / 2, 2 * tokens, 2));
  const std::vector<int> ids(tokens, 1);
  const Feed feed{&sequence, ids};
  engine.feed({&feed, 1});
  const int64_t before = emulated_machine().counts.launches;
  engine.feed({&feed, 1});
  return emulated_machine().counts.launches - before;
}

}  // namespace

TEST_CASE("each rolling score keeps what it keeps token by token, in uneven batches") {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    INFO("seed ", seed);
    Rng rng(seed);
    std::vector<RollingStream> streams;
    for (const RollingScore score : {RollingScore::kFixed, RollingScore::kNegatedKeyNorms,
                                     RollingScore::kAttentionSums, RollingScore::kLastAttention}) {
      RollingStream& stream = streams.emplace_back(RollingStream{.score = score});
      stream.shape.kv_heads = rng.between(1, 3);
      stream.shape.query_heads = stream.shape.kv_heads * rng.between(1, 5);
      // Keys of one number often have the same norm.
      stream.shape.head_dim = score == RollingScore::kNegatedKeyNorms ? 1 : rng.between(5, 12);
      stream.budget = rng.between(2, 17);
      stream.tokens = rng.between(1, 7);
      if (seed % 3 == 0) stream.shape.window = stream.budget + 2;
      stream.protection.sinks = rng.between(0, 2);
      stream.protection.recent = rng.between(0, 3);
      stream.protection.ties = static_cast<Ties>(rng.between(0, 2));
    }
    check_rolling(streams, seed);
  }
}

TEST_CASE("rolling finds the lowest score, and its tie, across the splits of a head") {
  const AttentionShape shape{.query_heads = 2, .kv_heads = 2, .head_dim = 4};
  check_rolling(
      {{shape, KvFormat{}, RollingScore::kFixed, 270, 6, Protection{.ties = Ties::kNewer}},
       {shape, KvFormat{}, RollingScore::kLastAttention, 254, 4}},
      1);
}

TEST_CASE("every type without a residual rolls, and the others decline") {
  const auto backend = make_cuda_backend();
  const AttentionShape shape{.query_heads = 1, .kv_heads = 1, .head_dim = 64};
  std::vector<RollingStream> streams;
  for (const KvType& type : kv_types()) {
    const KvFormat format = kv_format_named(type.name);
    const bool rolls = backend->rolls(*backend->make_cache(shape, {.kv = format}), /*tokens=*/1);
    CHECK(rolls == (format.residual() == Residual::kNone));
    if (rolls) streams.push_back({shape, format, RollingScore::kAttentionSums, 3, 2});
  }
  // A rotation that is not normalised must not scale the norms of only some keys.
  streams.push_back(
      {shape, kv_format_named("int4_per_token_head"), RollingScore::kNegatedKeyNorms, 5, 3});
  check_rolling(streams, 2);
}

TEST_CASE("a stream's launches do not grow with the tokens of a block") {
  emulated_machine().only_counts = true;
  for (const char* name : {"h2o", "tova", "knorm", "streamingllm", "h2o:kv=int4"}) {
    INFO(std::string(name));
    const int64_t few = launches_to_stream(name, 50);
    CHECK(few < 100);
    CHECK(launches_to_stream(name, 500) <= few + 4);
  }
  emulated_machine().only_counts = false;
}

TEST_CASE("a GPU without cooperative launches streams token by token") {
  emulated_machine().cooperative_launches = 0;
  emulated_machine().only_counts = true;
  CHECK(launches_to_stream("h2o", 50) > 2 * 50 * 5);
  emulated_machine().only_counts = false;
  emulated_machine().cooperative_launches = 1;
}

}  // namespace kvstress::test
