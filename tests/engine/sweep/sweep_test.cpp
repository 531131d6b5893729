// The sweep's controls, and its promise of the same bits.
#include <cmath>

#include "common/lists.h"
#include "engine/sweep/estimate.h"
#include "engine/sweep/waves.h"
#include "tests/engine/sweep/sweep_support.h"

namespace kvstress::test {
namespace {

constexpr std::array<RequestKind, 3> kAllWork = {RequestKind::kGenerate, RequestKind::kScore,
                                                 RequestKind::kPerplexity};

}  // namespace

TEST_CASE("a budget of 100% gives the bits of full, on every SIMD target") {
  for (const std::string& simd : simd_targets()) {
    Engine engine = tiny_engine(tiny_config(2), {.threads = 2, .simd = simd});
    for (const RequestKind work : kAllWork) {
      const std::vector<Compression> cells = cells_for(work, {"100%"});
      const auto outcomes = run_cells(engine, cells, prompt_for(work, 70, 1));
      for (const Outcome& outcome : outcomes) {
        const Policy& policy = *cells[outcome.cell].policy;
        INFO(simd, " ", policy.spec());
        const auto has_same_cache = [&](const Compression& other) {
          return other.policy->kv_format() == policy.kv_format() &&
                 other.policy->cache_spec().kv == policy.cache_spec().kv;
        };
        const Outcome& full =
            outcomes[std::find_if(cells.begin(), cells.end(), has_same_cache) - cells.begin()];
        CHECK(answer_bits(outcome) == answer_bits(full));
        CHECK((answer_bits(outcome) == answer_bits(outcomes[0])) == (policy.kv() == "f32"));
        CHECK(outcome.evicted == 0);
        CHECK(outcome.mean_bytes == full.mean_bytes);
      }
    }
  }
}

TEST_CASE("an outcome has the same bits alone, in a sweep, on any threads and in little memory") {
  const ModelConfig config = tiny_config(2);
  for (const RequestKind work : kAllWork) {
    const std::vector<Compression> cells = cells_for(work, {"90%", "3t"});
    std::vector<Prompt> prompts;
    for (const int tokens : {270, 41, 5}) {
      prompts.push_back(with_all_cells(prompt_for(work, tokens, tokens), cells.size()));
    }
    Engine single = tiny_engine(config, {.threads = 1});
    std::vector<std::string> alone;
    for (const Prompt& prompt : prompts) {
      for (const Compression& one : cells)
        alone.push_back(all_bits(run_cells(single, {one}, prompt)[0]));
    }

    const int64_t tight = estimate_sweep(config, cells, prompts[0]).least_cache_bytes;
    const int64_t in_waves = plan_waves(config, cells, prompts[0], 0).peak_bytes;
    for (const auto& run : {std::pair(1, tight), {2, in_waves}, {5, INT64_MAX}}) {
      const int threads = run.first;
      Engine engine = tiny_engine(config, {.threads = threads});
      const SweepOptions options{.cache_limit_bytes = run.second, .list_kept = true};
      size_t pulled = 0;
      size_t checked = 0;
      Sweep(engine, cells, options)
          .run(
              [&] {
                return pulled < prompts.size() ? std::optional(prompts[pulled++]) : std::nullopt;
              },
              [&](const Prompt& prompt, const std::vector<Outcome>& outcomes) {
                for (const Outcome& outcome : outcomes) {
                  INFO(prompt.name, ", cell ", outcome.cell, ", threads ", threads);
                  CHECK(all_bits(outcome) == alone.at(checked++));
                }
              });
      CHECK(checked == alone.size());
    }
    CHECK(contains(
        error_of([&] { run_cells(single, cells, prompts[0], {.cache_limit_bytes = tight - 1}); }),
        "--memory-limit"));
  }
}

TEST_CASE("past a sliding window an outcome has the same bits alone and in a sweep") {
  const ModelConfig config = windowed_config(19);
  Engine single = tiny_engine(config, {.threads = 1});
  Engine several = tiny_engine(config, {.threads = 3});
  for (const RequestKind work : kAllWork) {
    const std::vector<Compression> cells = cells_for(work, {"7t", "30t", "100%"});
    const Prompt prompt = prompt_for(work, 60, 1);
    const std::vector<Outcome> outcomes = run_cells(several, cells, prompt);
    for (const Outcome& outcome : outcomes) {
      const Compression& one = cells[outcome.cell];
      INFO(one.policy->spec(), " ", to_string(one.regime), " ", outcome.budget_entries.value_or(0));
      CHECK(all_bits(outcome) == all_bits(run_cells(single, {one}, prompt)[0]));
      if (one.budget && one.budget->text() == "100%" && one.policy->kv() == "f32")
        CHECK(answer_bits(outcome) == answer_bits(outcomes[0]));
    }
  }
}

TEST_CASE("a cell that re-indexes does not change how the others attend past a sliding window") {
  ModelConfig config = windowed_config(19);
  config.head_dim = 64;
  Engine engine = tiny_engine(config, {.threads = 1, .bf16_products = true});
  const Prompt prompt = random_prompt(60, 5, 4, 1);
  for (const char* type : {"bf16", "q4_0"}) {
    INFO(std::string(type));
    const PolicyDefaults run{.kv = kv_format_named(type, NumberType::kBf16)};
    const Compression full{std::make_shared<Policy>("full", run)};
    const Compression reindexed{std::make_shared<Policy>("h2o:positions=slots", run), Budget("30%"),
                                Regime::kBeforeQuestion};
    const std::vector<Outcome> together = run_cells(engine, {full, reindexed}, prompt);
    CHECK(all_bits(together[0]) == all_bits(run_cells(engine, {full}, prompt)[0]));
  }
}

TEST_CASE("samples that share a batch keep their bits, and leave it when they stop") {
  Engine engine = tiny_engine(tiny_config(2));
  const std::vector<Compression> cells = {full_cell(), cell("h2o", "50%", Regime::kStreaming)};
  std::vector<Prompt> prompts;
  for (int index = 0; index < 15; ++index) {
    prompts.push_back(with_all_cells(random_prompt(60 + 9 * index, index, 9, index), 2));
    const std::vector<int> reply = run_cells(engine, cells, prompts.back())[0].output_ids;
    if (index % 2 == 1) prompts.back().stop_ids = {reply[index % 9]};
  }
  size_t pulled = 0;
  size_t batched = 0;
  Sweep(engine, cells, {.list_kept = true})
      .run(
          [&] { return pulled < prompts.size() ? std::optional(prompts[pulled++]) : std::nullopt; },
          [&](const Prompt& prompt, const std::vector<Outcome>& outcomes) {
            batched = batched > 0 ? batched : pulled;
            const std::vector<Outcome> alone = run_cells(engine, cells, prompt);
            CHECK(all_bits(outcomes[0]) == all_bits(alone[0]));
            CHECK(all_bits(outcomes[1]) == all_bits(alone[1]));
            CHECK(outcomes[0].hit_cap == prompt.stop_ids.empty());
            CHECK((outcomes[0].hit_cap || outcomes[0].output_ids.back() == prompt.stop_ids[0]));
          });
  CHECK(batched > 1);
}

TEST_CASE("an empty context or question, and a budget of one entry, work in every cell") {
  Engine engine = tiny_engine(tiny_config(1));
  const std::vector<Compression> cells = cells_for(RequestKind::kGenerate, {"1t"});
  for (const Prompt& prompt :
       {random_prompt(0, 4, 3, 1), random_prompt(4, 0, 3, 1), random_prompt(1, 0, 3, 1)}) {
    for (const Outcome& outcome : run_cells(engine, cells, prompt)) {
      CHECK(outcome.output_ids.size() == 3);
    }
  }
  CHECK(contains(error_of([&] { run_cells(engine, cells, random_prompt(0, 0, 3, 1)); }), "empty"));
}

TEST_CASE("a NaN or a foreign token id stops the sweep and is never scored") {
  const ModelConfig config = tiny_config(2);
  ModelWeights weights = tiny_weights(config);
  weights.layers[0].attention_norm.scale[3] = std::nanf("");
  Engine broken(config, weights, make_cpu_backend());
  for (const RequestKind work : kAllWork) {
    CHECK(contains(
        error_of([&] { run_cells(broken, cells_for(work, {"50%"}), prompt_for(work, 20, 7)); }),
        "sample 7: the logits hold a NaN"));
  }
  Prompt prompt = random_prompt(5, 1, 1, 1);
  prompt.script = Script::generation(prompt.script.context(), {config.vocab_size}, 1);
  CHECK(contains(error_of([&] { run_cells(broken, {full_cell()}, prompt); }), "vocabulary"));
}

TEST_CASE("waves keep the bits of graded, sampled and repeated replies, and of turns") {
  const ModelConfig config = tiny_config(2);
  Engine engine = tiny_engine(config, {.threads = 1});
  // The reference is not the first, and two cells cannot share its reading.
  std::vector<Compression> cells = {{std::make_shared<Policy>("full:kv=int4")},
                                    full_cell(),
                                    cell("tova:kv=f16", "30t", Regime::kStreaming),
                                    cell("h2o", "6KiB", Regime::kBeforeQuestion)};
  for (const char* budget : {"9t", "25t"}) {
    cells.push_back(cell("scissorhands:history=6:recent=2", budget, Regime::kStreaming));
    cells.push_back(cell("kvzip:chunk=16", budget, Regime::kBeforeQuestion));
  }
  std::vector<Prompt> prompts(4, random_prompt(40, 6, 12, 1));
  prompts.push_back(prompt_with(History::kGold, 40));
  prompts.push_back(prompt_with(History::kContextOnly, 40));
  prompts[0].sampling = prompts[1].sampling = {.temperature = 1, .repeats = 2};
  for (Prompt& prompt : std::span(prompts).subspan(1)) {
    prompt.grading = {.follows_reply = true, .scores_answer = true};
    prompt.reference = 1;
    prompt.answer = {9, 300, 41};
  }
  prompts[2].grading.decodes = false;
  prompts[3].grading.follows_reply = false;
  const auto graded_bits = [](const Outcome& outcome) {
    return all_bits(outcome) + answer_bits({.tokens = outcome.answer_tokens});
  };
  for (Prompt& prompt : prompts) {
    prompt = with_all_cells(prompt, cells.size());
    const auto at_once = list_of(run_cells(engine, cells, prompt), graded_bits);
    const int64_t least = plan_waves(config, cells, prompt, 0).peak_bytes;
    const int64_t most = plan_waves(config, cells, prompt, INT64_MAX).peak_bytes;
    for (const int64_t limit : {least, (least + most) / 2}) {
      INFO("prompt ", &prompt - prompts.data(), ", limit ", limit);
      const WavePlan plan = plan_waves(config, cells, prompt, limit);
      CHECK(plan.waves.size() > 1);
      CHECK(plan.peak_bytes <= limit);
      const SweepOptions options{.cache_limit_bytes = limit, .list_kept = true};
      CHECK(list_of(run_cells(engine, cells, prompt, options), graded_bits) == at_once);
    }
  }
}

}  // namespace kvstress::test
