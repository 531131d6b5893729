// What a model of real size asks of a GPU, counted on the shim: an 8B Llama in 80 GB.
#include <fmt/core.h>

#include "common/lists.h"
#include "engine/model/weights.h"
#include "engine/sweep/estimate.h"
#include "engine/sweep/waves.h"
#include "evaluator/runners/engine/machine.h"
#include "tests/cuda/shim/emulator.h"
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

constexpr int64_t kGpuBytes = int64_t{81'559} << 20;  // What an H100 of 80 GB reports.
constexpr int kLongest = 128'000;
constexpr int kQuestionTokens = 16;
constexpr int kReplyTokens = 4;
// Llama 3 8B's: the weights of a layer, and a token's keys and values in bf16 over all layers.
constexpr int64_t kLayerWeights = 218'103'808;
constexpr int64_t kTokenBytes = 128 << 10;

Compression gpu_cell(std::string_view spec, std::string_view budget = "",
                     Regime regime = Regime::kBeforeQuestion) {
  return {std::make_shared<Policy>(spec, PolicyDefaults{kv_format_named("bf16")}),
          budget.empty() ? std::nullopt : std::optional(Budget(budget)), regime};
}

Prompt prompt_of(int length, size_t cells) {
  return with_all_cells(
      random_prompt(length - kQuestionTokens - kReplyTokens, kQuestionTokens, kReplyTokens, 1),
      cells);
}

struct Counted : DeviceCounts {
  double prompt_passes = 0;
  int64_t taken_bytes = 0;  // The peak, less what was in use before.
  std::vector<Outcome> outcomes;
};

class CountedModel {
 public:
  explicit CountedModel(int layers) : config_(load_model_config("bench/gpu/llama-8b")) {
    emulated_machine().only_counts = true;
    emulated_machine().memory_bytes = emulated_machine().used_bytes + kGpuBytes;
    others_bytes_ = static_cast<int64_t>(emulated_machine().used_bytes);
    config_.layers.resize(layers);
    ModelWeights weights = random_model_weights(config_, NumberType::kBf16, 0);
    const auto skip_rows = [](int /*first_row*/, int /*rows*/, std::byte* /*out*/) {};
    weights.token_embedding.read_rows = weights.head.value().read_rows = skip_rows;
    for (LayerWeights& one : weights.layers) {
      for (LinearWeights* linear : {&one.qkv, &one.attention_out, &one.mlp_in, &one.mlp_out})
        linear->matrix.read_rows = skip_rows;
    }
    std::unique_ptr<Backend> backend = make_cuda_backend();
    memory_ = plan_memory({}, *backend, config_, weight_bytes(weights), kLongest);
    engine_.emplace(config_, weights, std::move(backend));
  }

  const ModelConfig& config() const { return config_; }
  const MemoryPlan& memory() const { return memory_; }
  Backend& backend() { return engine_->backend(); }

  // All that the plan expects on the device.
  int64_t planned_bytes(const std::vector<Compression>& cells, const Prompt& prompt) const {
    return memory_.weight_bytes + memory_.overhead_bytes +
           plan_waves(config_, cells, prompt, memory_.cache_limit_bytes()).peak_bytes;
  }

  Counted run(const std::vector<Compression>& cells, const Prompt& prompt,
              std::optional<int64_t> cache_limit_bytes = {}) {
    EmulatedMachine& machine = emulated_machine();
    const auto before = static_cast<int64_t>(machine.used_bytes);
    machine.counts = {};
    std::vector<Outcome> outcomes =
        Sweep(*engine_, cells, {cache_limit_bytes.value_or(memory_.cache_limit_bytes())})
            .run_one(prompt);
    Counted counted{machine.counts,
                    static_cast<double>(machine.counts.multiply_adds) / kLayerWeights /
                        static_cast<double>(config_.layers.size()) / prompt.script.longest(),
                    machine.counts.peak_bytes - before, std::move(outcomes)};
    counted.peak_bytes -= others_bytes_;
    return counted;
  }

 private:
  ModelConfig config_;
  int64_t others_bytes_ = 0;  // Of a model that was loaded before.
  MemoryPlan memory_;
  std::optional<Engine> engine_;
};

CountedModel& llama_8b() {
  emulated_machine();  // It must be destroyed last.
  static CountedModel model(32);
  return model;
}

std::vector<Compression> sweep_of(const std::string& kv, std::array<const char*, 4> budgets) {
  std::vector<Compression> cells = {gpu_cell("full:kv=" + kv)};
  for (const char* policy : {"streamingllm", "tova", "snapkv", "knorm", "keydiff"}) {
    for (const char* budget : budgets)
      cells.push_back(gpu_cell(fmt::format("{}:kv={}", policy, kv), budget));
  }
  return cells;
}

// Each policy that runs on a GPU: in a single cut, in `decoding`, and in a stream that evicts only
// a few times.
std::vector<Compression> every_cell(const Backend& backend, int length) {
  // Every entry seems to be at position 1, so with sinks some policies would have nothing to score.
  std::vector<std::string> specs = evicting_policies();
  specs.insert(specs.end(), {"kvzip:plus=on", "criticalkv:scope=layer", "h2o:positions=slots"});
  std::vector<Compression> cells;
  for (const std::string& spec : specs) {
    for (const Regime regime : kAllRegimes) {
      const int budget = regime == Regime::kStreaming ? length - 8 : length / 4;
      const Compression one = gpu_cell(spec + ":sinks=0", fmt::format("{}t", budget), regime);
      const bool is_second_cut =
          regime == Regime::kAfterQuestion && !one.policy->why_not(Regime::kBeforeQuestion);
      if (!is_second_cut && !one.policy->why_not(regime) && !one.policy->why_not(backend))
        cells.push_back(one);
    }
  }
  return cells;
}

TEST_CASE("a sweep of 21 cells reads its prompt once, within the plan") {
  CountedModel& model = llama_8b();
  const auto check = [&](const std::vector<Compression>& cells, const Prompt& prompt) {
    const int64_t at_once = estimate_sweep(model.config(), cells, prompt).cache_bytes;
    REQUIRE(at_once > model.memory().cache_limit_bytes());
    const Counted counted = model.run(cells, prompt);
    // The last layer's MLP is skipped in a prompt, and each cell has its question and reply.
    CHECK(counted.prompt_passes == doctest::Approx(1).epsilon(0.02));
    CHECK(counted.peak_bytes <= model.planned_bytes(cells, prompt));
    CHECK(model.planned_bytes(cells, prompt) <= model.memory().limit_bytes);
  };
  check(sweep_of("bf16", {"90%", "75%", "50%", "25%"}), prompt_of(32'768, 21));
  check(sweep_of("bf16", {"90%", "75%", "50%", "25%"}), prompt_of(kLongest, 21));
  check(sweep_of("f32", {"50%", "25%", "10%", "5%"}), prompt_of(kLongest, 21));
  Prompt graded = prompt_of(kLongest, 21);
  graded.grading.follows_reply = true;
  check(sweep_of("bf16", {"50%", "25%", "10%", "5%"}), graded);
}

// Scratch is that of one layer at a time, so it drops out between two models of different depth.
TEST_CASE("the plan counts all that a policy holds in each layer, in every regime") {
  constexpr int kShort = 320;
  CountedModel deep(8);
  CountedModel shallow(2);
  Prompt asked = prompt_of(kShort, 0);
  const auto check = [&](const std::vector<Compression>& cells) {
    INFO(cells[0].policy->spec(), " ", to_string(cells[0].regime), ", of ", cells.size());
    const Prompt prompt = with_all_cells(asked, cells.size());
    const auto unplanned_bytes = [&](CountedModel& model) {
      const int64_t planned = plan_waves(model.config(), cells, prompt, 0).peak_bytes;
      return model.run(cells, prompt, planned).taken_bytes - planned;
    };
    CHECK(unplanned_bytes(deep) <= unplanned_bytes(shallow));
  };
  for (const Compression& one : every_cell(deep.backend(), kShort)) {
    check({one});
    // The shared pass then has the votes of another cell, and goes on for `full`.
    if (holds(std::vector<std::string>{"h2o", "scissorhands", "snapkv", "kvzip"},
              one.policy->name()))
      check({one, gpu_cell("scissorhands:history=9", "10%"), gpu_cell("full")});
  }
  for (const std::string& spec : expand_policies(std::vector<std::string>{
           "quantised", "llama.cpp", "vllm", "full:kv=int4:kv-from=answer"})) {
    check({gpu_cell(spec)});
  }
  const std::vector<Compression> graded = {gpu_cell("full"), gpu_cell("knorm", "90%"),
                                           gpu_cell("h2o:kv=q8_0", "95%", Regime::kStreaming)};
  asked.answer = {5, 6};
  for (const bool decodes : {false, true}) {
    asked.grading = {.follows_reply = true, .scores_answer = true, .decodes = decodes};
    asked.sampling.repeats = decodes ? 2 : 1;
    check(graded);
    check({graded[0], graded[1]});
  }
}

TEST_CASE("the plan has room for one layer's scratch at the greatest length") {
  CountedModel model(2);
  const std::string nearly_all = fmt::format("{}t", kLongest - kBlockTokens);
  for (const Compression& one :
       {gpu_cell("h2o:kv=f32", nearly_all, Regime::kStreaming),
        gpu_cell("scissorhands:kv=f32", "90%", Regime::kDecoding),
        gpu_cell("value-norm:kv=f32", "90%"), gpu_cell("kvzip:kv=f32:chunk=16000", "90%")}) {
    INFO(one.policy->spec());
    const Prompt prompt = prompt_of(kLongest, 1);
    CHECK(model.run({one}, prompt).peak_bytes <= model.planned_bytes({one}, prompt));
  }
}

TEST_CASE("kvzip is refused where there is no room for the copy that its extra passes make") {
  const std::vector<Compression> cells = {gpu_cell("kvzip:kv=f32", "10%")};
  CHECK(contains(error_of([&] { llama_8b().run(cells, prompt_of(kLongest, 1)); }),
                 "the memory limit leaves"));
  CHECK(emulated_machine().counts.launches == 0);
}

TEST_CASE("kvzip and criticalkv score on the device") {
  constexpr int kLength = 4096;
  for (const char* spec : {"kvzip", "criticalkv"}) {
    INFO(std::string(spec));
    const Counted counted = llama_8b().run({gpu_cell(spec, "50%")}, prompt_of(kLength, 1));
    CHECK(counted.bytes_to_host <= kLength * kTokenBytes / 16);
  }
}

TEST_CASE("streaming h2o takes few launches, and has the memory figure of the CPU") {
  constexpr int kLength = 32'768;
  const Counted counted =
      llama_8b().run({gpu_cell("h2o", "50%", Regime::kStreaming)}, prompt_of(kLength, 1));
  // A hundredth of what it takes to return to the engine for each eviction.
  CHECK(counted.launches <= 58'000);
  // The budget, and the token that is appended before an eviction, in pages of 16.
  CHECK(counted.outcomes[0].peak_bytes == (kLength / 2 + 16) * kTokenBytes);
}

TEST_CASE("integer and block caches run, and take their bits") {
  constexpr int kLength = 4096;
  // ggml's blocks of 32 numbers have a scale of 16 bits.
  for (const auto& [type, bits] : {std::pair("q8_0", 8.5), {"q4_0", 4.5}}) {
    const Compression one = gpu_cell(fmt::format("full:kv={}", type));
    const Counted counted = llama_8b().run({one}, prompt_of(kLength, 1));
    CHECK(counted.outcomes[0].peak_bytes == kLength * kTokenBytes * bits / 16);
    CHECK(counted.taken_bytes < kLength * kTokenBytes * (bits + 1) / 16);
  }
}

}  // namespace
}  // namespace kvstress::test
