// The memory and the evictions that a sweep counts, and those that are estimated for it.
#include "engine/sweep/estimate.h"
#include "tests/engine/sweep/sweep_support.h"

namespace kvstress::test {
namespace {

// Two layers of two KV heads, each with a key and a value of ten floats.
constexpr int64_t kTokenBytes = 2 * 2 * 2 * 10 * 4;

}  // namespace

TEST_CASE("each regime takes its share of the right thing, and memory is accounted by hand") {
  Engine engine = tiny_engine(tiny_config(2));
  const auto outcomes =
      run_cells(engine,
                {full_cell(), cell("snapkv:recent=8", "50%", Regime::kBeforeQuestion),
                 cell("h2o", "50%", Regime::kAfterQuestion),
                 cell("scissorhands:history=30:votes=recomputed", "50%", Regime::kStreaming)},
                random_prompt(100, 20, 11, 1));
  constexpr int64_t kQueryBytes = 2 * 6 * 10 * 4;
  const Outcome& full = outcomes[0];
  CHECK(full.kept[0][0].size() == 130);  // The last token is not fed back.
  CHECK(full.peak_bytes == 144 * kTokenBytes);
  CHECK(full.mean_bytes == 125 * kTokenBytes);
  CHECK(full.policy_bytes == 0);

  const Outcome& before = outcomes[1];
  CHECK(before.budget_entries == 50);
  CHECK(before.evicted == 4 * 50);
  CHECK(before.peak_bytes == 112 * kTokenBytes);
  CHECK(before.mean_bytes == 75 * kTokenBytes);
  CHECK(before.policy_bytes == 8 * kQueryBytes);
  CHECK(before.mean_policy_bytes == 0);

  const Outcome& after = outcomes[2];
  CHECK(after.budget_entries == 60);
  CHECK(after.logprobs[0] == full.logprobs[0]);
  CHECK(after.logprobs[1] != full.logprobs[1]);
  CHECK(after.mean_bytes == 65 * kTokenBytes);
  CHECK(after.policy_bytes == 4 * 120 * 4);

  // B is 65. Tokens 66, 98 and 130 each evict 32, so the steps hold 56 to 65 entries, and then 34.
  const Outcome& streaming = outcomes[3];
  CHECK(streaming.budget_entries == 65);
  CHECK(streaming.evicted == 4 * 3 * 32);
  CHECK(streaming.peak_bytes == 80 * kTokenBytes);
  CHECK(streaming.mean_bytes == doctest::Approx((605 + 34) / 11.0 * kTokenBytes));
  CHECK(streaming.policy_bytes == 30 * kQueryBytes);
}

TEST_CASE("in streaming the peak follows the budget and not the length") {
  Engine engine = tiny_engine(tiny_config(2));
  for (const std::string& policy : evicting_policies()) {
    if (Policy(policy).why_not(Regime::kStreaming) || policy == "pyramidkv") continue;
    for (const int length : {200, 1000}) {
      const auto outcomes = run_cells(
          engine,
          {cell(policy, "31t", Regime::kStreaming), cell(policy, "95t", Regime::kStreaming)},
          random_prompt(length, 3, 3, 1));
      CHECK(outcomes[0].peak_bytes == 32 * kTokenBytes);
      CHECK(outcomes[1].peak_bytes == 96 * kTokenBytes);
    }
  }
}

TEST_CASE("the estimate counts the evictions that a stream makes") {
  const ModelConfig config = tiny_config(2);
  Engine engine = tiny_engine(config);
  const Prompt prompt = with_all_cells(random_prompt(90, 9, 8, 1), 1);
  for (const auto& [spec, drop] : {std::pair("h2o", 1), {"keydiff:drop=1", 1}, {"h2o:drop=7", 7}}) {
    const Compression one = cell(spec, "30t", Regime::kStreaming);
    const Cost cost = estimate_sweep(config, {&one, 1}, prompt);
    const bool rolls = std::string_view(spec) == "h2o";
    const StreamedEvictions& evictions = rolls ? cost.rolling : cost.stepwise;
    CHECK(evictions.count * drop * config.kv_heads == run_cells(engine, {one}, prompt)[0].evicted);
    CHECK(evictions.entries == 31 * evictions.count);
    CHECK((rolls ? cost.stepwise : cost.rolling).count == 0);
  }
}

TEST_CASE("the estimate has room for two copies of the largest layer that a back end rolls") {
  const ModelConfig config = windowed_config(4);
  const Prompt prompt = with_all_cells(random_prompt(200, 9, 8, 1), 1);
  const auto estimate = [&](const char* spec) {
    const Compression one = cell(spec, "63t", Regime::kStreaming);
    return estimate_sweep(config, {&one, 1}, prompt).cache_bytes;
  };
  // Only the first rolls. The layer without a window holds 64 entries before each eviction.
  CHECK(estimate("knorm") - estimate("keydiff:drop=1") >= 2 * 64 * kTokenBytes / 2);
}

TEST_CASE("the estimate of memory covers what a cell is measured to take") {
  const ModelConfig config = tiny_config(2);
  Engine engine = tiny_engine(config);
  const Prompt prompt = with_all_cells(random_prompt(200, 9, 8, 1), 1);
  for (const Compression& one : cells_for(RequestKind::kGenerate, {"25%"})) {
    const Outcome outcome = run_cells(engine, {one}, prompt)[0];
    const int64_t estimate = estimate_sweep(config, {&one, 1}, prompt).cache_bytes;
    INFO(one.policy->spec(), " ", to_string(one.regime));
    CHECK(estimate >= outcome.peak_bytes + outcome.policy_bytes);
    // A stream has room for two more layers, which here is as much again.
    CHECK(estimate <= 4 * (outcome.peak_bytes + outcome.policy_bytes));
  }
}

}  // namespace kvstress::test
