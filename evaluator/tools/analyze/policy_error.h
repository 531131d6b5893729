// How far a policy takes attention outputs and predictions from `full`'s, at each position of a
// passage.
#pragma once

#include "engine/forward/engine.h"
#include "engine/sweep/plan.h"

namespace kvstress {

// An error is |o' - o| / |o|, where o is all of a layer's heads' outputs under `full`, before the
// output projection.
struct PolicyErrors {
  // [layer][position]. The policy runs in every layer, so errors of earlier ones are inherited.
  std::vector<std::vector<float>> total;
  // [layer][position]. The layer has `full`'s queries, keys and values, and only evicts.
  std::vector<std::vector<float>> own;
  std::vector<float> divergence;  // [position]: KL(full || policy) of the next token, in nats.
  std::vector<float> same_top;    // [position]: 1 if the top token is `full`'s.
};

// The passage as a sweep would plan it. A single cut takes the first half as the context.
Prompt passage_prompt(std::span<const int> tokens, SampleMetadata metadata, std::string name);
BranchPlan plan_passage(const ModelConfig& model, const Compression& cell, const Prompt& prompt);
// The first position that attends to anything other than what `full` has. It may be past the end.
int first_changed_position(const BranchPlan& plan);

// One for each plan, of which there is at least one. `on_tokens` hears how many tokens have been
// read so far.
std::vector<PolicyErrors> measure_policy_errors(Engine& engine, const Prompt& passage,
                                                std::span<const BranchPlan> plans,
                                                const std::function<void(int)>& on_tokens = {});

}  // namespace kvstress
