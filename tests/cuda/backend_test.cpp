// The back end's host code, and whole small models, under the shim.
#include "kernels/backend.h"
#include "engine/model/weights.h"
#include "engine/policies/python/function.h"
#include "evaluator/runners/engine/selftest/selftest.h"
#include "tests/cuda/shim/emulator.h"
#include "tests/engine/forward/golden_models.h"
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

Engine emulated_engine(const ModelConfig& config, const ModelWeights& weights,
                       bool all_f32 = true) {
  emulated_machine().runs_backwards = !emulated_machine().runs_backwards;
  return {config, weights, make_cuda_backend({.all_f32 = all_f32})};
}

void check_same(const Outcome& found, const Outcome& expected) {
  CHECK(found.kept == expected.kept);
  CHECK(found.evicted == expected.evicted);
  CHECK(found.evicted_by_ties == expected.evicted_by_ties);
  CHECK(found.quantised == expected.quantised);
  CHECK(found.peak_bytes == expected.peak_bytes);
  CHECK(found.mean_bytes == expected.mean_bytes);
  CHECK(found.read_bytes == expected.read_bytes);
  CHECK(found.policy_bytes == expected.policy_bytes);
  CHECK(found.mean_policy_bytes == expected.mean_policy_bytes);
  REQUIRE(found.output_ids == expected.output_ids);
  // A key that differs in its last bit can round to another number of a narrow type.
  const double allowed = expected.quantised > 0 ? 5e-3 : 1e-4;
  for (size_t i = 0; i < expected.logprobs.size(); ++i)
    CHECK(std::abs(found.logprobs[i] - expected.logprobs[i]) < allowed);
  for (size_t i = 0; i < expected.choices.size(); ++i) {
    CHECK(std::abs(found.choices[i].loglikelihood - expected.choices[i].loglikelihood) < 1e-4);
  }
  for (size_t i = 0; i < expected.tokens.size(); ++i) {
    CHECK(std::abs(found.tokens.at(i).logprob - expected.tokens[i].logprob) < 1e-4);
    CHECK(std::abs(found.tokens.at(i).divergence - expected.tokens[i].divergence) < 1e-4);
  }
}

void check_against_cpu(const ModelConfig& config, const ModelWeights& weights,
                       const std::vector<Compression>& cells, const Prompt& prompt) {
  Engine cpu(config, weights, make_cpu_backend({.threads = 1}));
  Engine gpu = emulated_engine(config, weights);
  Engine reference(config, weights, make_reference_backend());
  const std::vector<Outcome> expected = run_cells(cpu, cells, prompt);
  for (Engine* engine : {&gpu, &reference}) {
    for (const Outcome& found : run_cells(*engine, cells, prompt)) {
      INFO(cells[found.cell].policy->spec(), " ", to_string(cells[found.cell].regime), " on ",
           engine->backend().device());
      check_same(found, expected[found.cell]);
    }
  }
}

// Stands in for the interpreter. It adds every array into its state, which is also its score.
PythonFunction load_summing_function(Options& options) {
  const auto call = [](PythonCall given) {
    std::vector<float> sums = given.arrays.back().floats;
    for (const HostArray& array : std::span(given.arrays).first(given.arrays.size() - 1)) {
      for (size_t i = 0; i < array.floats.size(); ++i) {
        sums[i * sums.size() / array.floats.size()] +=
            array.floats[i] * (i % 3 == 0 ? 1.0F : -0.5F);
      }
    }
    return PythonResult{sums, sums};
  };
  const auto first_values = [](PythonCall given) {
    const HostArray& values = given.arrays.back();
    PythonResult result;
    for (size_t i = 0; i < values.floats.size(); i += values.shape[2]) {
      result.scores.push_back(values.floats[i] + given.arrays[1].floats[i]);
    }
    return result;
  };
  if (options.flag("entrywise", false, ""))
    return {{.keys = true, .values = true, .entrywise = true}, "", first_values};
  return {{.keys = true,
           .unrotated_keys = true,
           .values = true,
           .attention_sums = true,
           .queries = 5,
           .state = 1},
          "",
          call};
}

}  // namespace

TEST_CASE("the quick self-test passes in f32") {
  require_sound(*make_cuda_backend({.all_f32 = true}), /*rounds_products=*/false);
  CHECK(emulated_machine().allocations.empty());
}

TEST_CASE("each family gives the log-probabilities of transformers, and evicts as the CPU does") {
  for (const std::filesystem::path& folder : saved_models()) {
    INFO(folder.string());
    const ModelConfig config = load_model_config(folder);
    const ModelWeights weights = open_model_weights(folder, config);
    Engine engine = emulated_engine(config, weights);
    CHECK(distance_from_golden(engine, folder) <= 1e-4);
    check_against_cpu(config, weights,
                      {cell("h2o", "8t", Regime::kStreaming),
                       cell("weight-similarity:recent=1", "5t", Regime::kBeforeQuestion)},
                      {.script = Script::generation({3, 9, 1, 14, 7, 22, 5, 18, 11}, {2}, 2)});
  }
}

TEST_CASE("each policy keeps and says what it does on the CPU, in each regime") {
  const ModelConfig config = tiny_config(2);
  std::vector<Compression> cells = {full_cell()};
  for (const std::string& variant : policy_variants()) {
    const std::string spec = with_settings(variant, std::vector<std::string>{"recent=3"});
    if (Policy(spec).scorer().rewrites()) continue;
    for (const Regime regime : kAllRegimes) {
      if (!Policy(spec).why_not(regime)) cells.push_back(cell(spec, "15t", regime));
    }
  }
  check_against_cpu(config, tiny_weights(config), cells, random_prompt(19, 2, 2, 1));
}

TEST_CASE("a sliding window drops the entries that it drops on the CPU") {
  const ModelConfig config = windowed_config(9);
  std::vector<Compression> cells = {full_cell()};
  for (const Regime regime : kAllRegimes) {
    for (const char* budget : {"5t", "12t"})
      cells.push_back(cell("scissorhands:history=6:sinks=1:recent=1:ties=random", budget, regime));
  }
  cells.push_back(cell("h2o", "5t", Regime::kStreaming));
  check_against_cpu(config, tiny_weights(config), cells, random_prompt(15, 2, 3, 1));
}

TEST_CASE("KIVI leaves its residuals behind a sliding window as it does on the CPU") {
  const ModelConfig config = windowed_config(9);
  check_against_cpu(config, tiny_weights(config),
                    {{std::make_shared<Policy>("full:kv=kivi2:kv-group=16:kv-residual=16")}},
                    random_prompt(10, 1, 20, 1));
}

TEST_CASE("a long stream has the CPU's memory figures, however the GPU grows its heads") {
  const ModelConfig config = tiny_config(1);
  const std::vector<int> ids(2500, 1);
  const auto usage_on = [&](std::unique_ptr<Backend> backend, const Policy& policy) {
    Engine engine(config, tiny_weights(config), std::move(backend));
    Sequence sequence = engine.start(policy.cache_spec());
    sequence.stream(policy, policy.layer_evictions(2048, 2500, 2));
    const Feed feed{&sequence, ids};
    engine.feed({&feed, 1});
    const CacheUsage usage = sequence.usage();
    return std::array{usage.peak_bytes, usage.allocated_bytes, usage.peak_policy_bytes};
  };
  emulated_machine().only_counts = true;
  for (const char* spec : {"h2o", "window:kv=int4"}) {
    const Policy policy(spec);
    CHECK(usage_on(make_cuda_backend(), policy) ==
          usage_on(make_cpu_backend({.threads = 1}), policy));
  }
  emulated_machine().only_counts = false;
}

TEST_CASE("a Python policy is given the arrays that it is given on the CPU") {
  set_python_loaders(load_summing_function, nullptr);
  const ModelConfig config = tiny_config(2);
  std::vector<Compression> cells;
  for (const char* spec :
       {"py", "py:entrywise=on", "py:entrywise=on:drop=3", "py:positions=slots:drop=3"}) {
    for (const Regime regime : kAllRegimes) cells.push_back(cell(spec, "12t", regime));
  }
  check_against_cpu(config, tiny_weights(config), cells, random_prompt(19, 2, 2, 1));
}

TEST_CASE("choices, perplexity and a cache that is quantised for the answer") {
  const ModelConfig config = tiny_config(1);
  const std::vector<Compression> cells = {
      full_cell(),
      cell("tova", "50%", Regime::kStreaming),
      {std::make_shared<Policy>("full:kv=fp8_e4m3:kv-from=answer")}};
  const Script text = random_prompt(12, 3, 0, 2).script;
  const std::vector<Choice> choices = {{text.context(), text.questions()[0]},
                                       {text.context(), {4}}};
  check_against_cpu(config, tiny_weights(config), cells, {.script = Script::of_choices(choices)});
  check_against_cpu(config, tiny_weights(config), cells,
                    {.script = Script::perplexity(text.context())});
}

TEST_CASE("the design's policies stream without waiting for the device, in bounded memory") {
  const ModelConfig config = tiny_config(1);
  Engine engine = emulated_engine(config, tiny_weights(config), /*all_f32=*/false);
  const Prompt prompt = random_prompt(36, 0, 0, 1);
  for (const char* name : {"scissorhands:history=4", "streamingllm", "h2o", "tova",
                           "snapkv:recent=2", "knorm", "keydiff"}) {
    INFO(std::string(name));
    const Policy policy(name);
    Sequence sequence = engine.start(policy.cache_spec());
    const std::vector<Eviction> evictions = policy.layer_evictions(14, 36, 2);
    sequence.gather_votes(schedule_stream(config, policy, evictions, 36));
    sequence.stream(policy, evictions);
    const int waits = emulated_machine().waits;
    const Feed feed{&sequence, prompt.script.context()};
    engine.feed({&feed, 1});
    CHECK(emulated_machine().waits == waits);
    CHECK(sequence.usage().evicted >= 2 * (36 - 14));
    CHECK(sequence.usage().peak_bytes == 2 * 16 * 80);
  }
}

TEST_CASE("a machine that will not do is told what was needed and what was found") {
  EmulatedMachine& machine = emulated_machine();
  const auto error_with = [&](int EmulatedMachine::*setting, int value, int device = 0) {
    const int before = std::exchange(machine.*setting, value);
    std::string message = error_of([&] { make_cuda_backend({.device = device}); });
    machine.*setting = before;
    return message;
  };
  CHECK(contains(error_with(&EmulatedMachine::driver_version, 0), "no NVIDIA driver"));
  CHECK(contains(error_with(&EmulatedMachine::driver_version, 12040),
                 "for CUDA 13, and this one is for 12.4"));
  CHECK(contains(error_with(&EmulatedMachine::devices, 0), "0 are visible"));
  CHECK(contains(error_with(&EmulatedMachine::devices, 2, 2), "GPU 2 was asked for"));
  CHECK(contains(error_with(&EmulatedMachine::compute_capability, 7),
                 "8.0 is needed, and an emulated GPU has 7.0"));
  CHECK(contains(error_with(&EmulatedMachine::memory_pools, 0), "stream-ordered allocation"));

  const auto backend = make_cuda_backend();
  CHECK(contains(error_of([&] { backend->allocate(1 << 15, 1 << 14); }),
                 "2.0 GiB more was needed, and 1.0 GiB is free"));
  for (const char* spec : {"cam", "quest", "think"})
    CHECK(contains(Policy(spec).why_not(*backend).value(), "--device cpu can"));
}

}  // namespace kvstress::test
