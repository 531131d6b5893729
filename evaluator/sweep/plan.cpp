#include "evaluator/sweep/plan.h"

#include <algorithm>

#include "common/error.h"

namespace kvstress {
namespace {

int size_of(const std::vector<int>& tokens) { return static_cast<int>(tokens.size()); }

// What a share is of, in each regime.
struct Extents {
  int context = 0;
  int prompt = 0;
  int whole = 0;  // The prompt and its answer.
};

Extents extents_of(const Prompt& prompt) {
  if (prompt.work != Work::kScore) {
    const int tokens = size_of(prompt.context) + size_of(prompt.question);
    return {size_of(prompt.context), tokens, tokens + prompt.max_new_tokens};
  }
  Extents longest;
  for (const Choice& choice : prompt.choices) {
    longest.context = std::max(longest.context, size_of(choice.context) - 1);
    longest.whole = std::max(longest.whole, size_of(choice.context) + size_of(choice.continuation));
  }
  return longest;
}

std::vector<Reading> readings_without_branches(const Prompt& prompt) {
  if (prompt.work != Work::kScore) {
    Reading reading{prompt.context};
    reading.tokens.insert(reading.tokens.end(), prompt.question.begin(), prompt.question.end());
    if (reading.tokens.size() < (prompt.work == Work::kPerplexity ? 2 : 1)) {
      throw Error("{}: the prompt is empty", prompt.name);
    }
    // Perplexity's last token is only predicted.
    if (prompt.work == Work::kPerplexity) reading.tokens.pop_back();
    return {reading};
  }
  std::vector<Reading> readings;
  for (size_t index = 0; index < prompt.choices.size(); ++index) {
    const Choice& choice = prompt.choices[index];
    if (choice.context.empty() || choice.continuation.empty()) {
      throw Error("{}: choice {} has no context or no continuation", prompt.name, index);
    }
    const std::vector<int> tokens(choice.context.begin(), choice.context.end() - 1);
    auto reading = std::find_if(readings.begin(), readings.end(),
                                [&](const Reading& other) { return other.tokens == tokens; });
    if (reading == readings.end()) reading = readings.insert(reading, {tokens});
    reading->choices.push_back(static_cast<int>(index));
  }
  return readings;
}

BranchPlan plan_branch(const Compression& cell, const Prompt& prompt, const Extents& extents,
                       int tokens) {
  BranchPlan plan{.policy = cell.policy.get(), .at = tokens};
  if (!cell.policy->evicts()) return plan;
  const bool applies = cell.regime == Regime::kStreaming || prompt.work == Work::kGenerate ||
                       (prompt.work == Work::kScore && cell.regime == Regime::kBeforeQuestion);
  if (!applies) throw Error("{}: {} does not apply to it", prompt.name, to_string(cell.regime));

  switch (cell.regime) {
    case Regime::kStreaming:
      plan.budget = cell.budget.value().entries(extents.whole);
      plan.streams = true;
      plan.at = std::min(tokens, *plan.budget);
      break;
    case Regime::kBeforeQuestion:
      plan.budget = cell.budget.value().entries(extents.context);
      plan.at = std::min(tokens, extents.context);
      break;
    case Regime::kAfterQuestion:
      plan.budget = cell.budget.value().entries(extents.prompt);
      break;
  }
  return plan;
}

}  // namespace

std::vector<Reading> plan_readings(const ModelConfig& model, std::span<const Compression> cells,
                                   const Prompt& prompt) {
  const Extents extents = extents_of(prompt);
  std::vector<Reading> readings = readings_without_branches(prompt);
  for (Reading& reading : readings) {
    for (size_t outcome = 0; outcome < prompt.cells.size(); ++outcome) {
      const Compression& cell = cells[prompt.cells[outcome]];
      if (const std::optional<std::string> reason = cell.policy->why_not(model)) {
        throw Error("policy \"{}\": {}", cell.policy->spec(), *reason);
      }
      BranchPlan& plan = reading.branches.emplace_back(
          plan_branch(cell, prompt, extents, size_of(reading.tokens)));
      plan.outcome = static_cast<int>(outcome);
      reading.needs = reading.needs | cell.policy->needs();
    }
    std::stable_sort(reading.branches.begin(), reading.branches.end(),
                     [](const BranchPlan& a, const BranchPlan& b) { return a.at < b.at; });
  }
  return readings;
}

}  // namespace kvstress
