// Choices and perplexity, scored through a compressed cache.
#include <numeric>

#include "tests/engine/sweep/sweep_support.h"

namespace kvstress::test {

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

}  // namespace kvstress::test
