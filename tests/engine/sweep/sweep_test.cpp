// The sweep's controls, its accounts of memory, and its promise of the same bits.
#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "common/lists.h"
#include "engine/sweep/estimate.h"
#include "engine/sweep/waves.h"
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {
namespace {

// Two layers of two KV heads, each with a key and a value of ten floats.
constexpr int64_t kTokenBytes = 2 * 2 * 2 * 10 * 4;

std::string answer_bits(const Outcome& outcome) {
  std::string text;
  for (const int id : outcome.output_ids) text += fmt::format("{} ", id);
  for (const float logprob : outcome.logprobs) text += fmt::format("{:a} ", logprob);
  for (const ChoiceScore& choice : outcome.choices) {
    text += fmt::format("{:a} {} ", choice.loglikelihood, choice.greedy);
  }
  for (const TokenScore& token : outcome.tokens) {
    text += fmt::format("{:a} {:a} {} {} {:a} ", token.logprob, token.divergence, token.same_top,
                        token.after_eviction, token.full_logprob);
  }
  return text;
}

std::string all_bits(const Outcome& outcome) {
  std::string text =
      answer_bits(outcome) +
      fmt::format("| {} {} {} {} {:a} {} {:a} |", outcome.budget_entries.value_or(-1),
                  outcome.evicted, outcome.evicted_by_ties, outcome.peak_bytes, outcome.mean_bytes,
                  outcome.policy_bytes, outcome.mean_policy_bytes);
  text += fmt::format(" {:a} {} {} |", outcome.read_bytes, outcome.skipped.value_or(-1),
                      outcome.encoded.value_or(-1));
  for (const auto& layer : outcome.kept) {
    for (const auto& head : layer) {
      for (const int position : head) text += fmt::format(" {}", position);
    }
  }
  return text;
}

Prompt prompt_for(RequestKind work, int tokens, uint64_t seed) {
  Prompt prompt = random_prompt(tokens, 6, 5, seed);
  const std::vector<int> context = prompt.script.context();
  const std::vector<Choice> choices = {{context, prompt.script.questions()[0]},
                                       {{context.begin() + 3, context.end()}, {5, 6}},
                                       {context, {7}}};
  if (work == RequestKind::kScore) prompt.script = Script::of_choices(choices);
  if (work == RequestKind::kPerplexity) prompt.script = Script::perplexity(context);
  return prompt;
}

std::vector<Compression> cells_for(RequestKind work, const std::vector<std::string>& budgets) {
  std::vector<Compression> cells = {full_cell()};
  for (const std::string& spec : expand_policies(std::vector<std::string>{
           "quantised", "full:kv=f16+bf16", "full:kv=int4:kv-from=answer",
           "full:kv=kivi2:kv-residual=32", "full" + kQuantoKeys, "full" + kMixedKeys})) {
    cells.push_back({std::make_shared<Policy>(spec)});
  }
  std::vector<std::string> policies = policy_variants();
  add_all_new(policies, selectors_and_encoders());
  for (const std::string& policy : policies) {
    for (const Regime regime : kAllRegimes) {
      if (Policy(policy).why_not(regime)) continue;
      if (work == RequestKind::kScore &&
          (regime == Regime::kAfterQuestion || regime == Regime::kDecoding))
        continue;
      if (work == RequestKind::kPerplexity && regime != Regime::kStreaming) continue;
      for (const std::string& budget : budgets) {
        const Compression one = cell(policy, budget, regime);
        if (!one.policy->why_not(*one.budget)) cells.push_back(one);
      }
    }
  }
  return cells;
}

constexpr std::array kHistories = {History::kGold, History::kContextOnly, History::kOwnText};

Prompt prompt_with(History kind, int tokens) {
  Prompt prompt = random_prompt(tokens, 6, 4, tokens);
  const std::vector<int> first = prompt.script.questions()[0];
  std::vector<std::vector<int>> questions = {
      first, {690, 691, 692, 693, 694, 695, 696, 697}, {698, 699}};
  if (kind == History::kOwnText) questions = {first, {690, 691, 692}};
  prompt.script = Script::conversation(kind, prompt.script.context(), questions, 4, 30);
  return prompt;
}

// Budgets in entries, so that they do not change with what is asked.
std::vector<Compression> cells_for(History kind) {
  std::vector<Compression> cells = cells_for(RequestKind::kGenerate, {"20t"});
  std::erase_if(cells, [&](const Compression& one) {
    return kind == History::kContextOnly &&
           (one.regime == Regime::kAfterQuestion || one.regime == Regime::kDecoding);
  });
  return cells;
}

std::string reply_bits(const Outcome& outcome, int turn) {
  const std::span<const int> ids = outcome.reply(turn);
  const auto logprobs = outcome.logprobs.begin() + outcome.reply_starts[turn];
  return answer_bits(
      {.output_ids = {ids.begin(), ids.end()}, .logprobs = {logprobs, logprobs + std::ssize(ids)}});
}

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

TEST_CASE("choices are scored through the compressed cache, under one budget") {
  const ModelConfig config = tiny_config(2);
  Engine engine = tiny_engine(config);
  const Prompt prompt = prompt_for(RequestKind::kScore, 41, 1);
  const auto outcomes = run_cells(
      engine,
      {full_cell(), cell("knorm", "2t", Regime::kStreaming),
       cell("knorm", "2t", Regime::kBeforeQuestion), cell("knorm", "50%", Regime::kStreaming),
       cell("knorm", "50%", Regime::kBeforeQuestion)},
      prompt);
  CHECK(outcomes[1].choices[2].loglikelihood != outcomes[0].choices[2].loglikelihood);
  CHECK(outcomes[2].choices[2].loglikelihood != outcomes[0].choices[2].loglikelihood);
  CHECK(outcomes[3].budget_entries == (41 + 6) / 2);
  CHECK(outcomes[4].budget_entries == 40 / 2);

  // Scoring a cell's own reply gives the log-probabilities with which it was generated.
  Prompt generated = random_prompt(40, 1, 4, 2);
  for (const Regime regime : {Regime::kStreaming, Regime::kBeforeQuestion}) {
    const std::vector<Compression> cells = {cell("h2o", "40%", regime)};
    const Outcome reply = run_cells(engine, cells, generated)[0];
    Choice choice{generated.script.context(), reply.output_ids};
    choice.context.push_back(generated.script.questions()[0][0]);
    Choice other = choice;
    other.continuation.back() = (other.continuation.back() + 1) % config.vocab_size;
    const Outcome scored =
        run_cells(engine, cells, {.script = Script::of_choices(std::array{choice, other})})[0];
    CHECK(scored.choices[0].loglikelihood ==
          std::accumulate(reply.logprobs.begin(), reply.logprobs.end(), 0.0));
    CHECK(scored.choices[0].greedy);
    CHECK_FALSE(scored.choices[1].greedy);
  }
}

TEST_CASE("a choice is greedy only if every one of its tokens is the top one") {
  Engine engine = tiny_engine(tiny_config(2));
  const auto top_after = [&](const std::vector<int>& tokens) {
    return run_cells(engine, {full_cell()}, {.script = Script::generation(tokens, {}, 1)})[0]
        .output_ids.at(0);
  };
  const std::vector<int> context = {5, 6, 7};
  const int top = top_after(context);
  const int other = top == 0 ? 1 : 0;
  const std::vector<Choice> choices = {{context, {top, top_after({5, 6, 7, top})}},
                                       {context, {other, top_after({5, 6, 7, other})}}};
  const Outcome scored =
      run_cells(engine, {full_cell()}, {.script = Script::of_choices(choices)})[0];
  CHECK(scored.choices[0].greedy);
  CHECK_FALSE(scored.choices[1].greedy);
}

TEST_CASE("perplexity leaves full exactly after the first eviction") {
  Engine engine = tiny_engine(tiny_config(2));
  const Prompt prompt = prompt_for(RequestKind::kPerplexity, 150, 1);
  const auto outcomes =
      run_cells(engine, {cell("tova", "20%", Regime::kStreaming), full_cell()}, prompt);
  REQUIRE(outcomes[0].tokens.size() == 149);
  double total = 0;
  for (size_t index = 0; index < 149; ++index) {
    const TokenScore& token = outcomes[0].tokens[index];
    CHECK(token.after_eviction == (index > 30));
    CHECK((token.divergence > 0) == token.after_eviction);
    CHECK(token.full_logprob == outcomes[1].tokens[index].logprob);
    total += token.logprob;
  }
  const Choice whole{{prompt.script.context()[0]},
                     {prompt.script.context().begin() + 1, prompt.script.context().end()}};
  CHECK(run_cells(engine, {cell("tova", "20%", Regime::kStreaming)},
                  {.script = Script::of_choices({&whole, 1})})[0]
            .choices[0]
            .loglikelihood == total);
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

TEST_CASE("each later reply is that of one plain prompt with all that came before it") {
  Engine engine = tiny_engine(tiny_config(2));
  const std::vector<Compression> cells = {full_cell(),
                                          {std::make_shared<Policy>("full:kv=int4")},
                                          cell("h2o", "20t", Regime::kStreaming),
                                          cell("scissorhands:history=9", "20t", Regime::kStreaming),
                                          cell("snapkv:recent=4", "20t", Regime::kBeforeQuestion)};
  for (const History kind : kHistories) {
    const Prompt prompt = prompt_with(kind, 50);
    for (const Outcome& outcome : run_cells(engine, cells, prompt)) {
      Prompt plain = prompt;
      const std::vector<std::vector<int>> questions = prompt.script.questions();
      REQUIRE(outcome.reply_starts.size() == questions.size());
      std::vector<int> question = questions[0];
      Outcome all;
      for (int turn = 0; turn < std::ssize(outcome.reply_starts); ++turn) {
        INFO("kind ", static_cast<int>(kind), ", cell ", outcome.cell, ", turn ", turn);
        if (turn > 0) {
          if (kind == History::kContextOnly) question.clear();
          if (kind == History::kOwnText)
            question.insert(question.end(), outcome.reply(0).begin(), outcome.reply(0).end());
          const std::vector<int>& ids = questions[turn];
          question.insert(question.end(), ids.begin(), ids.end());
        }
        const int cap = kind == History::kOwnText && turn == 0 ? 30 : 4;
        plain.script = Script::generation(prompt.script.context(), question, cap);
        const Outcome alone = run_cells(engine, {cells[outcome.cell]}, plain)[0];
        CHECK(reply_bits(outcome, turn) == answer_bits(alone));
        all.peak_bytes = std::max(all.peak_bytes, alone.peak_bytes);
        all.evicted = std::max(all.evicted, alone.evicted);
        all.mean_bytes += alone.mean_bytes * cap / outcome.output_ids.size();
      }
      CHECK(outcome.peak_bytes == all.peak_bytes);
      CHECK(outcome.evicted == all.evicted);
      CHECK(outcome.mean_bytes == doctest::Approx(all.mean_bytes));
    }
  }
}

TEST_CASE("turns are cut once, and a streaming share is of the longest sequence") {
  Engine engine = tiny_engine(tiny_config(2));
  const Compression after = cell("tova", "50%", Regime::kAfterQuestion);
  const Outcome cut = run_cells(engine, {after}, prompt_with(History::kGold, 50))[0];
  CHECK(cut.evicted == 4 * 28);
  CHECK(cut.kept[0][0].size() == 28 + 8 + 2 + 3);
  CHECK(contains(
      error_of([&] { run_cells(engine, {after}, prompt_with(History::kContextOnly, 50)); }),
      "does not apply"));
  const auto whole = [&](History kind) {
    return run_cells(engine, {cell("tova", "100%", Regime::kStreaming)}, prompt_with(kind, 50))[0]
        .budget_entries;
  };
  CHECK(whole(History::kGold) == 50 + 6 + 8 + 2 + 4);
  CHECK(whole(History::kContextOnly) == 50 + 8 + 4);
  CHECK(whole(History::kOwnText) == 50 + 6 + 30 + 3 + 4);
}

TEST_CASE("end-of-text is barred in a gap, and only there") {
  Engine engine = tiny_engine(tiny_config(2));
  Prompt prompt = prompt_with(History::kOwnText, 50);
  // All ids but one end a reply.
  for (int id = 1; id < 701; ++id) prompt.stop_ids.push_back(id);
  const Outcome outcome = run_cells(engine, {full_cell()}, prompt)[0];
  CHECK(std::vector(outcome.reply(0).begin(), outcome.reply(0).end()) == std::vector(30, 0));
  CHECK(outcome.reply(1).size() == 1);
  CHECK_FALSE(outcome.hit_cap);
}

TEST_CASE("turns keep their bits in a mixed batch, and the estimate covers their memory") {
  const ModelConfig config = tiny_config(2);
  Engine single = tiny_engine(config, {.threads = 1});
  Engine engine = tiny_engine(config, {.threads = 3});
  for (const History kind : kHistories) {
    const std::vector<Compression> cells = cells_for(kind);
    const Prompt prompt = prompt_with(kind, 40);
    for (const Outcome& outcome : run_cells(engine, cells, prompt)) {
      const Compression& one = cells[outcome.cell];
      INFO(static_cast<int>(kind), " ", one.policy->spec(), " ", to_string(one.regime));
      CHECK(all_bits(outcome) == all_bits(run_cells(single, {one}, prompt)[0]));
      CHECK(estimate_sweep(config, {&one, 1}, with_all_cells(prompt, 1)).cache_bytes >=
            outcome.peak_bytes + outcome.policy_bytes);
    }
  }

  const std::vector<Compression> cells = {full_cell(), cell("h2o", "50%", Regime::kStreaming)};
  std::vector<Prompt> prompts;
  for (int index = 0; index < 8; ++index) {
    Prompt prompt = index % 4 == 0 ? random_prompt(30, 2, 9, 1)
                                   : prompt_with(kHistories[index % 4 - 1], 30 + index);
    prompt.stop_ids = {run_cells(single, cells, prompt)[0].output_ids[1]};
    prompts.push_back(with_all_cells(prompt, 2));
  }
  size_t pulled = 0;
  Sweep(engine, cells, {.list_kept = true})
      .run(
          [&] { return pulled < prompts.size() ? std::optional(prompts[pulled++]) : std::nullopt; },
          [&](const Prompt& prompt, const std::vector<Outcome>& outcomes) {
            const std::vector<Outcome> alone = run_cells(single, cells, prompt);
            CHECK(all_bits(outcomes[0]) == all_bits(alone[0]));
            CHECK(all_bits(outcomes[1]) == all_bits(alone[1]));
          });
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
