#include "engine/sweep/batch.h"

#include <algorithm>
#include <array>

#include "common/error.h"
#include "common/lists.h"
#include "engine/sweep/byte_budget.h"

namespace kvstress {

Batch::Batch(Engine& engine, std::span<const Compression> cells, const SweepOptions& options,
             std::span<const Prompt> prompts)
    : engine_(engine),
      cells_(cells),
      options_(options),
      barred_ids_(barred_at_first(prompts.front(), options)),
      feed_options_{barred_ids_,
                    options.on_progress,
                    {},
                    std::ranges::any_of(prompts,
                                        [](const Prompt& prompt) {
                                          return prompt.grading.is_on() || prompt.sampling.is_on();
                                        })},
      prompts_(prompts),
      outcomes_(prompts.size()) {
  for (size_t index = 0; index < prompts.size(); ++index) {
    const Prompt& prompt = prompts[index];
    const size_t choices =
        prompt.script.kind() == RequestKind::kScore ? prompt.script.turns().size() : 0;
    for (int repeat = 0; repeat < prompt.sampling.repeats; ++repeat) {
      for (const int cell : prompt.cells)
        outcomes_[index].emplace_back(Outcome{cell, repeat}).choices.resize(choices);
    }
    if (prompt.cells.empty()) continue;
    for (Prefill& prefill : plan_prefills(engine.config(), cells, prompt))
      trunks_.push_back({static_cast<int>(index), std::move(prefill)});
  }
}

std::vector<std::vector<Outcome>> Batch::run(std::span<const Wave> waves) && {
  if (prompts_.front().script.kind() == RequestKind::kPerplexity) {
    for (Trunk& trunk : trunks_) score_tokens(trunk);
  } else if (waves.size() <= 1) {
    run_wave(list_of(trunks_, [](const Trunk& trunk) { return trunk.prefill.branches.size(); }),
             /*is_first=*/true);
  } else {
    for (const Wave& wave : waves) {
      run_wave(wave, &wave == waves.data());
      engine_.backend().release_idle_memory();
    }
  }
  run_presses();
  return std::move(outcomes_);
}

void Batch::run_wave(const Wave& wave, bool is_first) {
  std::vector<Branch> branches = branch_off(wave);
  if (prompts_.front().script.kind() == RequestKind::kScore)
    return score_choices(read_to_end(std::move(branches)));

  if (prompts_.front().grading.is_on() && wave[0] < trunks_[0].prefill.branches.size()) {
    Trunk& trunk = trunks_[0];
    const BranchPlan& reference = trunk.prefill.branches.back();
    if (trunk.branches_made + 1 == trunk.prefill.branches.size()) grow(std::array{&trunk});
    if (is_first) {
      // Once, so that all waves follow the same replies, even where rounding depends on the batch.
      std::vector<Branch> full;
      full.push_back(fork(trunk, reference));
      generate(read_to_end(std::move(full)), generate_replies);
    }
    branches.push_back(fork(trunk, reference));
  }
  generate(read_to_end(std::move(branches)), generate_and_grade);
}

void Batch::run_presses() {
  for (size_t index = 0; index < prompts_.size(); ++index) {
    for (Outcome& outcome : outcomes_[index]) {
      const Compression& cell = cells_[outcome.cell];
      if (!cell.policy->is_press()) continue;
      const BudgetExtent extent = extent_of(prompts_[index].script, cell.regime);
      const int tokens = extent.tokens;
      outcome.budget_entries = budget_entries(engine_.config(), cell, extent).value_or(1);
      const Prompt& prompt = prompts_[index];
      const auto& press = static_cast<const Press&>(cell.policy->scorer());
      press.run(engine_.model(), prompt, cell.regime, tokens, outcome);
      if (prompt.grading.is_on()) {
        const auto full = std::ranges::find_if(outcomes_[index], [&](const Outcome& one) {
          return one.cell == prompt.reference && one.repeat == outcome.repeat;
        });
        press.grade(engine_.model(), prompt, cell.regime, tokens, *full, outcome);
      }
      outcome.read_bytes = outcome.mean_bytes;  // Even what it masks is read.
      if (options_.on_progress) options_.on_progress();
    }
  }
}

Sequence& Batch::shared_sequence(Trunk& trunk) {
  if (trunk.sequence) return *trunk.sequence;
  const Prompt& prompt = prompts_[trunk.prompt];
  trunk.sequence =
      engine_.start(trunk.prefill.cache_spec, &prompt.metadata, prompt.script.longest());
  trunk.sequence->gather_votes(trunk.prefill.votes(0));
  return *trunk.sequence;
}

Feed Batch::feed_up_to(Sequence& sequence, const Trunk& trunk, size_t end) const {
  const std::span<const int> all = trunk.prefill.tokens;
  const std::span<const int> tokens = all.first(end).subspan(sequence.tokens_seen());
  const bool begins_reply =
      prompts_[trunk.prompt].script.kind() == RequestKind::kGenerate && end == all.size();
  return {&sequence, tokens, begins_reply && !tokens.empty() ? 1 : 0};
}

// A branch from where the trunk stands now. It has evicted nothing yet.
Batch::Branch Batch::fork(Trunk& trunk, const BranchPlan& plan) {
  const Prompt& prompt = prompts_[trunk.prompt];
  const Sequence& shared = *trunk.sequence;
  Branch branch{&trunk, plan,
                shared.tokens_seen() == 0
                    ? engine_.start(plan.cache_spec(), &prompt.metadata, shared.length())
                    : shared.fork_with(plan.cache_spec()),
                trunk.next};
  const bool is_last = trunk.branches_made == trunk.prefill.branches.size();
  if (is_last && prompt.script.kind() != RequestKind::kPerplexity) trunk.sequence.reset();
  branch.sequence.gather_votes(plan.votes);
  if (plan.inspection != nullptr) {
    branch.sequence.follow(plan.inspection->followed);
    branch.sequence.pin(plan.inspection->pinned);
  }
  return branch;
}

// Makes the branches, of the first `most`, that leave where the trunk stands now.
void Batch::branch_off(Trunk& trunk, size_t most, std::vector<Branch>& branches) {
  const std::vector<BranchPlan>& plans = trunk.prefill.branches;
  while (trunk.branches_made < most &&
         plans[trunk.branches_made].at == trunk.sequence->tokens_seen()) {
    const BranchPlan& plan = plans[trunk.branches_made++];
    const Policy& policy = *plan.policy;
    if (plan.cuts() && !trunk.scores)
      trunk.scores = engine_.score(*trunk.sequence, policy, feed_options_);
    Branch& branch = branches.emplace_back(fork(trunk, plan));
    if (plan.streams) branch.sequence.stream(policy, plan.evictions);
    if (plan.cuts()) branch.sequence.cut(policy, *trunk.scores, plan.evictions);
    for (int repeat = 0; repeat < prompts_[trunk.prompt].sampling.repeats; ++repeat) {
      Outcome& outcome = outcome_of(branch, repeat);
      if (policy.kind() != MethodKind::kEncodes) outcome.budget_entries = plan.budget;
      outcome.protection_fills_budget =
          plan.budget && policy.eviction(*plan.budget, plan.prompt).protection_fills_budget();
      add_all_new(outcome.warnings, plan.warnings);
    }
    const bool is_last = trunk.branches_made == plans.size();
    if (is_last || !plan.shares_scores_with(plans[trunk.branches_made])) trunk.scores.reset();
    if (trunk.sequence && !plan.votes.empty())
      trunk.sequence->gather_votes(trunk.prefill.votes(trunk.branches_made));
  }
}

// Feeds each trunk up to its next branch.
void Batch::grow(std::span<Trunk* const> trunks) {
  const std::vector<Feed> feeds = list_of(trunks, [&](Trunk* trunk) {
    const int next_branch = trunk->prefill.branches[trunk->branches_made].at;
    return feed_up_to(shared_sequence(*trunk), *trunk, next_branch);
  });
  const auto predictions = engine_.feed(feeds, feed_options_);
  for (size_t index = 0; index < trunks.size(); ++index) {
    if (!predictions[index].empty()) trunks[index]->next = predictions[index].back();
  }
}

std::vector<Batch::Branch> Batch::branch_off(const Wave& wave) {
  const auto end_of = [&](const Trunk* trunk) { return wave[trunk - trunks_.data()]; };
  std::vector<Branch> branches;
  for (;;) {
    std::vector<Trunk*> growing;
    for (Trunk& trunk : trunks_) {
      if (trunk.branches_made < end_of(&trunk)) growing.push_back(&trunk);
    }
    if (growing.empty()) return branches;
    grow(growing);
    for (Trunk* trunk : growing) branch_off(*trunk, end_of(trunk), branches);
  }
}

// Feeds each branch the rest of its prefill.
std::vector<Batch::Branch> Batch::read_to_end(std::vector<Branch> branches) {
  std::vector<Feed> feeds;
  feeds.reserve(branches.size());
  for (Branch& branch : branches) {
    feeds.push_back(
        feed_up_to(branch.sequence, *branch.trunk, branch.trunk->prefill.tokens.size()));
  }
  const auto predictions = engine_.feed(feeds, feed_options_);
  for (size_t index = 0; index < branches.size(); ++index) {
    if (!predictions[index].empty()) branches[index].next = predictions[index].back();
  }
  return branches;
}

// Repeats share the reading of the prompt, and go one after another to bound their memory.
void Batch::generate(std::vector<Branch> branches, decltype(generate_replies)& decode) {
  const int repeats = prompts_.front().sampling.repeats;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    std::vector<DecodeRequest> requests;
    requests.reserve(branches.size());
    for (Branch& branch : branches) {
      requests.push_back(
          {&prompt_of(branch), &branch.plan, branch.trunk->prefill.next_step,
           &outcome_of(branch, repeat),
           repeat + 1 < repeats ? branch.sequence.fork() : std::move(branch.sequence), branch.next,
           branch.plan.inspection});
    }
    decode(engine_, std::move(requests), options_);
  }
}

void Batch::score_choices(std::vector<Branch> branches) {
  struct Attempt {
    const Branch* branch;
    int choice;
    Sequence sequence;
    std::span<const int> tokens;
  };
  std::vector<Attempt> attempts;
  for (Branch& branch : branches) {
    branch.sequence.begin_answer(branch.plan.policy->kv_format(), /*with_last_token=*/false);
    const std::vector<Turn> turns = prompt_of(branch).script.turns();
    for (const int index : branch.trunk->prefill.choices) {
      const bool last = index == branch.trunk->prefill.choices.back();
      attempts.push_back({&branch, index,
                          last ? std::move(branch.sequence) : branch.sequence.fork(),
                          turns[index].step->tokens});
    }
  }

  std::vector<Feed> feeds;
  for (Attempt& attempt : attempts) {
    const std::span<const int> tokens = attempt.tokens;
    const int scored = static_cast<int>(tokens.size()) - 1;
    feeds.push_back({&attempt.sequence, tokens.first(scored), scored, tokens.subspan(1)});
  }
  const auto predictions = engine_.feed(feeds, feed_options_);

  for (size_t index = 0; index < attempts.size(); ++index) {
    const Attempt& attempt = attempts[index];
    ChoiceScore score{.greedy = true};
    for (size_t token = 0; token < predictions[index].size(); ++token) {
      const Prediction& prediction = predictions[index][token];
      require_finite(prediction, prompt_of(*attempt.branch), *attempt.branch->plan.policy);
      score.loglikelihood += prediction.target_logprob;
      score.greedy = score.greedy && prediction.token == feeds[index].targets[token];
    }
    outcome_of(*attempt.branch).choices[attempt.choice] = score;
    record_cache(*attempt.branch, attempt.sequence);
  }
}

// The trunk runs to the end even without a `full` cell, since the others are measured against it.
// Until a cell branches, the trunk's predictions are its own.
void Batch::score_tokens(Trunk& trunk) {
  const std::span<const int> text = prompts_[trunk.prompt].script.context();
  std::vector<Branch> branches;
  std::vector<TokenScore> of_full;
  shared_sequence(trunk).begin_answer(trunk.prefill.cache_spec.kv, /*with_last_token=*/false);
  while (of_full.size() < trunk.prefill.tokens.size()) {
    const std::vector<BranchPlan>& plans = trunk.prefill.branches;
    const size_t first = of_full.size();
    const size_t end = trunk.branches_made < plans.size() ? plans[trunk.branches_made].at
                                                          : trunk.prefill.tokens.size();
    std::vector<Sequence*> sequences = {&*trunk.sequence};
    for (Branch& branch : branches) sequences.push_back(&branch.sequence);
    const auto predictions = engine_.compare(sequences, text.subspan(first, end - first),
                                             text.subspan(first + 1, end - first), feed_options_);

    for (size_t token = 0; token < end - first; ++token) {
      const Prediction& full = predictions[0][token];
      if (!full.finite)
        throw Error("{}: the logits hold a NaN or an infinity", prompts_[trunk.prompt].name);
      of_full.push_back({.logprob = full.target_logprob, .full_logprob = full.target_logprob});
      for (size_t index = 0; index < branches.size(); ++index) {
        const Prediction& own = predictions[index + 1][token];
        require_finite(own, prompts_[trunk.prompt], *branches[index].plan.policy);
        outcome_of(branches[index])
            .tokens.push_back({
                .logprob = own.target_logprob,
                .divergence = own.divergence,
                .same_top = own.token == full.token,
                // The token that takes a head over its budget attends before the eviction.
                .after_eviction = static_cast<int>(first + token) > branches[index].plan.unevicted,
                .full_logprob = full.target_logprob,
            });
      }
    }
    const size_t old_branches = branches.size();
    branch_off(trunk, plans.size(), branches);
    for (Branch& branch : std::span(branches).subspan(old_branches)) {
      outcome_of(branch).tokens = of_full;
      if (end == 0)
        branch.sequence.begin_answer(branch.plan.policy->kv_format(), /*with_last_token=*/false);
    }
  }
  for (const Branch& branch : branches) record_cache(branch, branch.sequence);
  trunk.sequence.reset();
}

Outcome& Batch::outcome_of(const Branch& branch, int repeat) {
  return outcomes_[branch.trunk->prompt]
                  [repeat * prompt_of(branch).cells.size() + branch.plan.outcome];
}

// Each figure is the highest among an item's choices.
void Batch::record_cache(const Branch& branch, const Sequence& sequence) {
  Outcome& outcome = outcome_of(branch);
  const CacheUsage usage = sequence.usage();
  record_peaks(outcome, *branch.plan.policy, usage);
  outcome.mean_bytes = std::max(outcome.mean_bytes, usage.mean_bytes);
  outcome.read_bytes = std::max(outcome.read_bytes, usage.read_bytes);
  outcome.mean_policy_bytes = std::max(outcome.mean_policy_bytes, usage.mean_policy_bytes);
}

}  // namespace kvstress
