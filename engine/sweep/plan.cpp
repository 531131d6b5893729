#include "engine/sweep/plan.h"

#include <algorithm>
#include <tuple>

#include "common/error.h"
#include "engine/cache/attention_shape.h"
#include "engine/policies/selector.h"
#include "engine/sweep/byte_budget.h"

namespace kvstress {
namespace {

int size_of(const std::vector<int>& tokens) { return static_cast<int>(tokens.size()); }

std::vector<Prefill> prefills_without_branches(const Prompt& prompt) {
  const Script& script = prompt.script;
  std::vector<Prefill> prefills;
  if (script.kind() == RequestKind::kScore) {
    const std::vector<Turn> turns = script.turns();
    for (int index = 0; index < std::ssize(turns); ++index) {
      if (turns[index].step->tokens.size() < 2) {
        throw Error("{}: choice {} has no continuation", prompt.name, index);
      }
      const std::vector<int> tokens = turns[index].prompt();
      auto prefill = std::ranges::find(prefills, tokens, &Prefill::tokens);
      if (prefill == prefills.end()) prefill = prefills.insert(prefill, {tokens});
      prefill->choices.push_back(index);
    }
    return prefills;
  }
  Prefill prefill;
  for (const Step& step : script.steps) {
    if (step.kind == Step::kMark || step.kind == Step::kGenerate) break;
    prefill.tokens.insert(prefill.tokens.end(), step.tokens.begin(), step.tokens.end());
    ++prefill.next_step;
  }
  // Perplexity's last token is only predicted.
  if (script.kind() == RequestKind::kPerplexity && !prefill.tokens.empty())
    prefill.tokens.pop_back();
  if (prefill.tokens.empty()) throw Error("{}: the prompt is empty", prompt.name);
  return {prefill};
}

void require_applicable(const ModelConfig& model, const Compression& cell, const Prompt& prompt) {
  const Policy& policy = *cell.policy;
  std::optional<std::string> reason = policy.why_not(model);
  if (!reason) reason = policy.why_not(cell.regime);
  if (!reason && cell.budget) reason = policy.why_not(*cell.budget);
  if (policy.metadata_request().tokenizer && !prompt.metadata.tokenizer)
    reason = "it needs the model's tokenizer";
  if (policy.evicts() && cell.regime != Regime::kStreaming && !prompt.script.has_cut(cell.regime))
    reason = to_string(cell.regime) + " has no meaning for it";
  if (policy.is_press() && cell.inspection != nullptr) reason = "a press does not say what it kept";
  if (reason) throw Error("{}: {} does not apply: {}", prompt.name, policy.spec(), *reason);
}

int narrowest_view(const ModelConfig& model) {
  int narrowest = std::numeric_limits<int>::max();
  for (int layer = 0; layer < std::ssize(model.layers); ++layer)
    narrowest = std::min(narrowest, attention_shape(model, layer, nullptr).most_visible());
  return narrowest;
}

// A Selector acts on each token from the regime's start on. Its share is of the whole sequence in
// every regime, so that at 100% every query reads everything.
void plan_selection(const ModelConfig& model, const Compression& cell, const Script& script,
                    int start, BranchPlan& plan) {
  plan.streams = true;
  plan.budget = cell.budget->entries(script.longest());
  plan.evictions = plan.policy->layer_evictions(*plan.budget, script.longest(),
                                                static_cast<int>(model.layers.size()));
  int least = script.longest();
  for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
    if (plan.policy->edits_layer(attention_shape(model, layer, nullptr), script.longest()))
      least = std::min(least, plan.evictions[layer].budget);
  }
  if (least < plan.policy->selector()->page())
    plan.warnings.emplace_back("the budget was less than a page, so a whole one was read");
  plan.uncompressed_tokens = std::max(start, least);
  plan.at = std::min(plan.at, cell.regime == Regime::kStreaming ? least : start);
}

void plan_encoding(const ModelConfig& model, const Compression& cell, const Script& script,
                   int start, BranchPlan& plan) {
  const BudgetExtent extent = extent_of(script, cell.regime);
  const std::optional<double> share = encoded_share(model, cell, extent);
  if (!share) {
    throw Error("no form of {} fits in {}, beside what it does not encode", plan.policy->spec(),
                cell.budget->text());
  }
  plan.streams = !cuts_once(cell.regime);
  plan.budget = extent.tokens;
  Eviction budget = plan.policy->eviction(extent.tokens);
  budget.share = *share;
  plan.evictions.assign(model.layers.size(), budget);
  plan.at = std::min(plan.at, start);
  const int plain = plan.streams ? budget.protection.sinks + budget.protection.recent : 0;
  plan.uncompressed_tokens = *share < 1 ? std::max(plan.at, plain) : script.longest();
}

void plan_without_eviction(const ModelConfig& model, const Compression& cell, const Script& script,
                           BranchPlan& plan) {
  const BudgetExtent extent = extent_of(script, cell.regime);
  const int start = std::min(plan.at, cuts_once(cell.regime) ? extent.tokens : extent.read_in_full);
  (plan.policy->selector() != nullptr ? plan_selection : plan_encoding)(model, cell, script, start,
                                                                        plan);
  // As in plan_branch().
  if (script.kind() == RequestKind::kPerplexity) plan.at = std::min(plan.at, narrowest_view(model));
  plan.unevicted = plan.uncompressed_tokens - 1;
  if (narrowest_view(model) < script.longest())
    plan.warnings.emplace_back("layers whose sliding window drops entries were left as in full");
}

BranchPlan plan_branch(const ModelConfig& model, const Compression& cell, const Prompt& prompt,
                       int tokens) {
  const Policy& policy = *cell.policy;
  BranchPlan plan{.policy = &policy, .at = tokens, .inspection = cell.inspection};
  plan.keeps_hidden = cell.inspection != nullptr && cell.inspection->recent_queries > 0 &&
                      narrowest_view(model) < prompt.script.longest();
  if (!policy.evicts()) {
    if (policy.cache_spec().kv == policy.kv_format()) return plan;
    // Each question is then read in the prompt's type.
    const Script& script = prompt.script;
    const bool restarts = script.history() == History::kContextOnly;
    plan.uncompressed_tokens =
        std::max(restarts ? script.longest() - script.max_new_tokens() : tokens,
                 policy.kv_format().is_kivi() ? policy.kv_format().residual_entries - 1 : 0);
    return plan;
  }

  if (policy.keeps_all_entries()) {
    plan_without_eviction(model, cell, prompt.script, plan);
    return plan;
  }

  plan.streams = !cuts_once(cell.regime);
  const BudgetExtent of_budget = extent_of(prompt.script, cell.regime);
  const int extent = of_budget.tokens;
  const int read_in_full = of_budget.read_in_full;
  const std::optional<int> budget = budget_entries(model, cell, of_budget);
  if (!budget) plan.warnings.emplace_back("no entry fitted in the budget, so one was kept");
  plan.budget = budget.value_or(1);
  plan.prompt = {tokens, std::max(0, tokens - size_of(prompt.script.context()))};
  plan.evictions = policy.layer_evictions(*plan.budget, extent,
                                          static_cast<int>(model.layers.size()), plan.prompt);
  for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
    if (plan.evictions[layer].binds(attention_shape(model, layer, nullptr)))
      plan.unevicted = std::min(plan.unevicted, plan.evictions[layer].budget);
  }
  // In `decoding` the cell reads the prompt's last token itself, and evicts after it as after any.
  plan.at = std::min(tokens, plan.streams ? std::max(plan.unevicted, read_in_full - 1) : extent);
  // There every step counts towards the policy's mean state, which a fork can work out only for
  // steps in which the cache grew.
  if (prompt.script.kind() == RequestKind::kPerplexity)
    plan.at = std::min(plan.at, narrowest_view(model));

  plan.votes = plan.streams ? schedule_stream(model, policy, plan.evictions, extent, read_in_full)
                            : schedule_cut(model, policy, plan.at);
  if (cell.inspection != nullptr && !cell.inspection->pinned.empty()) {
    // Pinned entries can bring an eviction forward to any step.
    for (VoteSchedule& schedule : plan.votes) schedule.period = 1;
  }

  // The token that takes a head over its budget attends before the eviction.
  plan.uncompressed_tokens =
      plan.streams ? std::max(std::min(plan.unevicted, extent) + 1, read_in_full) : plan.at;
  const bool is_flat = plan.evictions.front().budget == plan.evictions.back().budget;
  if (policy.sharing().is_pyramid() && is_flat && *plan.budget < extent) {
    plan.warnings.emplace_back("the budget left no room for a pyramid, so all layers got the same");
  }

  const int reach = plan.at + policy.scorer().extra_pass_tokens(plan.at, prompt.metadata);
  const bool is_beyond_window = reach > plan.at && reach > model.max_positions;
  if (is_beyond_window && !model.rotary) {
    throw Error(
        "{}: the extra passes of {} reach {} tokens, but the model has {} positions; "
        "shorten the prompt or the policy's chunk",
        prompt.name, policy.spec(), reach, model.max_positions);
  }
  if (is_beyond_window)
    plan.warnings.emplace_back("the policy's extra passes went beyond the model's positions");
  return plan;
}

// The reading that the cell can branch from, among `prefills` or added to them.
Prefill& prefill_for(const CacheSpec& cache_spec, const Prefill& blank,
                     std::vector<Prefill>& prefills) {
  for (Prefill& prefill : prefills) {
    if (!prefill.cache_spec.agrees_with(cache_spec)) continue;
    prefill.cache_spec = prefill.cache_spec | cache_spec;
    return prefill;
  }
  prefills.push_back(blank);
  prefills.back().cache_spec = cache_spec;
  return prefills.back();
}

// Perplexity has one reading, in the run's type, as every cell is measured against it. A cell that
// cannot share it starts by itself.
void join_perplexity(BranchPlan& plan, Prefill& prefill) {
  const CacheSpec cache_spec = plan.cache_spec();
  if (prefill.cache_spec.agrees_with(cache_spec) && plan.policy->kv_format() == cache_spec.kv) {
    prefill.cache_spec = prefill.cache_spec | cache_spec;
  } else {
    plan.at = 0;
  }
  prefill.branches.push_back(plan);
}

// Cuts go first, so that the last to leave is one that can take the shared cache over.
auto leaving_order(const BranchPlan& plan) {
  return std::tuple(plan.at, !plan.cuts(), plan.is_reference,
                    std::string_view(plan.policy->spec()));
}

}  // namespace

bool BranchPlan::shares_scores_with(const BranchPlan& other) const {
  return cuts() && other.cuts() && at == other.at && policy->spec() == other.policy->spec();
}

CacheSpec BranchPlan::cache_spec() const {
  CacheSpec cache_spec = policy->cache_spec(prompt);
  if (inspection != nullptr)
    cache_spec.recent_queries = std::max(cache_spec.recent_queries, inspection->recent_queries);
  cache_spec.keeps_hidden = keeps_hidden;
  return cache_spec;
}

std::vector<VoteSchedule> Prefill::votes(size_t first) const {
  std::vector<VoteSchedule> all;
  for (const BranchPlan& plan : std::span(branches).subspan(first))
    all.insert(all.end(), plan.votes.begin(), plan.votes.end());
  return all;
}

std::vector<Prefill> plan_prefills(const ModelConfig& model, std::span<const Compression> cells,
                                   const Prompt& prompt) {
  std::vector<Prefill> all;
  for (const Prefill& blank : prefills_without_branches(prompt)) {
    std::vector<Prefill> prefills(prompt.script.kind() == RequestKind::kPerplexity ? 1 : 0, blank);
    if (!prefills.empty()) prefills[0].cache_spec.kv = cells[0].policy->run_kv();
    for (size_t outcome = 0; outcome < prompt.cells.size(); ++outcome) {
      const Compression& cell = cells[prompt.cells[outcome]];
      require_applicable(model, cell, prompt);
      if (cell.policy->is_press()) continue;
      BranchPlan plan = plan_branch(model, cell, prompt, size_of(blank.tokens));
      plan.outcome = static_cast<int>(outcome);
      plan.is_reference = prompt.grading.is_on() && prompt.cells[outcome] == prompt.reference;
      if (prompt.script.kind() == RequestKind::kPerplexity) {
        join_perplexity(plan, prefills[0]);
      } else {
        prefill_for(plan.cache_spec(), blank, prefills).branches.push_back(plan);
      }
    }
    for (Prefill& prefill : prefills) {
      std::ranges::stable_sort(prefill.branches, {}, leaving_order);
      const bool has_reference = !prefill.branches.empty() && prefill.branches.back().is_reference;
      all.insert(has_reference ? all.begin() : all.end(), std::move(prefill));
    }
  }
  return all;
}

}  // namespace kvstress
