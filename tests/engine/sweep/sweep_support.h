// Prompts of each kind, cells of every policy, and outcomes as text that shows each bit.
#pragma once

#include <fmt/core.h>

#include "common/lists.h"
#include "tests/engine/sweep/tiny_model.h"

namespace kvstress::test {

inline std::string answer_bits(const Outcome& outcome) {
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

inline std::string all_bits(const Outcome& outcome) {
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

inline Prompt prompt_for(RequestKind work, int tokens, uint64_t seed) {
  Prompt prompt = random_prompt(tokens, 6, 5, seed);
  const std::vector<int> context = prompt.script.context();
  const std::vector<Choice> choices = {{context, prompt.script.questions()[0]},
                                       {{context.begin() + 3, context.end()}, {5, 6}},
                                       {context, {7}}};
  if (work == RequestKind::kScore) prompt.script = Script::of_choices(choices);
  if (work == RequestKind::kPerplexity) prompt.script = Script::perplexity(context);
  return prompt;
}

inline std::vector<Compression> cells_for(RequestKind work,
                                          const std::vector<std::string>& budgets) {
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

inline Prompt prompt_with(History kind, int tokens) {
  Prompt prompt = random_prompt(tokens, 6, 4, tokens);
  const std::vector<int> first = prompt.script.questions()[0];
  std::vector<std::vector<int>> questions = {
      first, {690, 691, 692, 693, 694, 695, 696, 697}, {698, 699}};
  if (kind == History::kOwnText) questions = {first, {690, 691, 692}};
  prompt.script = Script::conversation(kind, prompt.script.context(), questions, 4, 30);
  return prompt;
}

}  // namespace kvstress::test
