// A back end that evicts at every token of a block by itself, against the engine doing so.
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

struct Streamed {
  std::vector<float> logprobs;
  std::vector<std::vector<std::vector<int>>> kept;
  std::vector<double> usage;
};

Streamed stream_in_steps(Engine& engine, const Policy& policy, int budget, int step) {
  const int length = budget + 70;
  const SampleMetadata metadata = tiny_metadata(3);
  Rng rng(budget);
  std::vector<int> tokens(length);
  // Few ids, so that the first layer has ties.
  for (int& token : tokens) token = rng.between(0, 9);
  Sequence sequence = engine.start(policy.cache_spec(), &metadata, length);
  sequence.stream(policy, policy.layer_evictions(budget, length, 2, {}));
  Streamed streamed;
  for (int first = 0, count = 0; first < length; first += count) {
    // The means of memory begin in the midst of the evictions.
    if (first == length - 30) sequence.begin_answer(policy.kv_format(), false);
    count = first < budget - 3
                ? budget - 3 - first
                : std::min(step, (first < length - 30 ? length - 30 : length) - first);
    const Feed feed{&sequence, std::span(tokens).subspan(first, count), first > 0 ? count : 0};
    const auto predictions = engine.feed({&feed, 1});
    for (const Prediction& prediction : predictions[0])
      streamed.logprobs.push_back(prediction.logprob);
  }
  streamed.kept = sequence.kept();
  const CacheUsage usage = sequence.usage();
  streamed.usage = {usage.mean_bytes, usage.mean_policy_bytes, usage.read_bytes};
  for (const int64_t count : {usage.evicted, usage.evicted_by_ties, usage.peak_bytes,
                              usage.peak_policy_bytes, usage.allocated_bytes})
    streamed.usage.push_back(static_cast<double>(count));
  return streamed;
}

}  // namespace

TEST_CASE("evicting at every token gives the same bits and bytes in a block as one by one") {
  for (const int budget : {5, 256, 270, 1555}) {
    ModelConfig config = windowed_config(budget + 20);
    config.kv_heads = 3;
    config.head_dim = 16;  // So that narrow entries are read as they are stored.
    const bool in_bf16 = budget == 270;
    Engine single = tiny_engine(config, {.threads = 1, .bf16_products = in_bf16});
    // Fewer threads than heads take turns, and more go in step.
    Engine several =
        tiny_engine(config, {.threads = budget == 256 ? 4 : 2, .bf16_products = in_bf16});
    for (const char* spec : {"h2o", "h2o:kv=int4:sinks=2", "tova:kv=bf16", "knorm:ties=random",
                             "knorm:kv=int8:kv-rotate=on:ties=newer",
                             "streamingllm:kv=f16:kv-from=answer", "window", "random:recent=3"}) {
      INFO(std::string(spec), " with ", budget, " entries");
      const Policy policy(spec);
      const Streamed expected = stream_in_steps(single, policy, budget, 1);
      const Streamed found = stream_in_steps(several, policy, budget, 37);
      CHECK(found.logprobs.size() == 73);
      CHECK(found.logprobs == expected.logprobs);
      CHECK(found.kept == expected.kept);
      CHECK(found.usage == expected.usage);
    }
  }
}

}  // namespace kvstress::test
