// Conversations: each turn's reply, cut and memory.
#include "engine/sweep/estimate.h"
#include "tests/engine/sweep/sweep_support.h"

namespace kvstress::test {
namespace {

constexpr std::array kHistories = {History::kGold, History::kContextOnly, History::kOwnText};

// Budgets in entries, so that they do not change with what is asked.
std::vector<Compression> cells_for_turns(History kind) {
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

}  // namespace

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
    const std::vector<Compression> cells = cells_for_turns(kind);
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

}  // namespace kvstress::test
