// The policies that are written in Algebra's operations, under the shim.
#include "engine/forward/cut_scores.h"
#include "engine/model/weights.h"
#include "kernels/algebra.h"
#include "tests/cuda/shim/emulator.h"
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

// None has sinks: a machine that only counts says that every entry is at position 1.
constexpr const char* kScoredOnDevice[] = {"kvzip:sinks=0:chunk=16000",
                                           "criticalkv:recent=3",
                                           "compactor:sinks=0:chunk=2000",
                                           "capkv:sinks=0",
                                           "cur",
                                           "defensivekv",
                                           "expected-attention:sinks=0",
                                           "finch:recent=40",
                                           "lagkv:sinks=0",
                                           "nucleus",
                                           "rkv",
                                           "scissorhands:threshold=topk",
                                           "triattention",
                                           "value-norm",
                                           "weight-similarity"};

}  // namespace

TEST_CASE("policies give each entry the score that they give it on the CPU") {
  const ModelConfig config = windowed_config(14);
  const ModelWeights weights = tiny_weights(config);
  Engine cpu(config, weights, make_cpu_backend({.threads = 1}));
  Engine gpu(config, weights, make_cuda_backend({.all_f32 = true}));
  const Prompt prompt = random_prompt(19, 0, 0, 3);
  for (const char* spec :
       {"kvzip:chunk=11:sinks=2", "kvzip:plus=on:gqa=mean", "criticalkv:recent=3",
        "compactor:sinks=1:recent=1:chunk=7:sketch=6",
        "compactor:use=leverage:sketch=0:sinks=0:recent=0", "capkv", "cur:block=4",
        "defensivekv:recent=3", "expected-attention", "expected-attention:covariance=off",
        "finch:recent=4", "lagkv:lag=3:cross=on", "nucleus:history=5:recent=1", "rkv:recent=2",
        "rkv:recent=2:gqa=mean", "scissorhands:threshold=topk:k=3:history=5:recent=1",
        "triattention", "value-norm:history=5:recent=1", "weight-similarity:recent=1"}) {
    INFO(std::string(spec));
    emulated_machine().runs_backwards = !emulated_machine().runs_backwards;
    const auto scores_on = [&](Engine& engine) {
      std::vector<float> all;
      for (const HostScores& layer :
           cut_scores(engine, Policy(spec), 12, prompt.script.context(), prompt.metadata)) {
        for (const std::vector<float>& head : layer)
          std::ranges::remove_copy_if(head, std::back_inserter(all),
                                      [](float score) { return std::isinf(score); });
      }
      return all;
    };
    CHECK(largest_error(scores_on(gpu), scores_on(cpu)) < 2e-5);
  }
}

TEST_CASE("scoring a head of real size takes its stated scratch, and sends few numbers an entry") {
  constexpr int kTokens = 128'000;
  constexpr int kFloatsAnEntry = 12;
  ModelConfig config = tiny_config(1);
  config.query_heads = 4;
  config.head_dim = 128;
  config.hidden_size = config.embedding_size = 256;
  config.max_positions = 2 * kTokens;
  config.layers.resize(1);
  EmulatedMachine& machine = emulated_machine();
  machine.only_counts = true;
  {
    Engine engine(config, tiny_weights(config), make_cuda_backend());
    const Prompt prompt = random_prompt(kTokens, 0, 0, 1);
    Sequence sequence = engine.start({.recent_queries = kTokens, .query_moments_from = 0},
                                     &prompt.metadata, kTokens);
    const Feed feed{&sequence, prompt.script.context()};
    engine.feed({&feed, 1});
    const LayerView layer = sequence.views()[0];
    for (const char* spec : kScoredOnDevice) {
      INFO(std::string(spec));
      const Policy policy(spec);
      machine.counts = {};
      const auto before = static_cast<int64_t>(machine.used_bytes);
      Cut cut{engine.score(sequence, policy).layers[0], {kTokens / 2}, {.recent = 40}};
      policy.scorer().adjust(layer, cut);
      CHECK(machine.counts.peak_bytes - before <= scoring_scratch_bytes(layer.shape(), kTokens));
      CHECK(machine.counts.bytes_to_host <= int64_t{sizeof(float)} * kFloatsAnEntry * kTokens);
    }
  }
  machine.only_counts = false;
}

}  // namespace kvstress::test
