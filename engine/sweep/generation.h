// Greedy decoding of many sequences together, through all the turns of their prompts.
#pragma once

#include "engine/sweep/plan.h"
#include "engine/sweep/sweep.h"

namespace kvstress {

// One cell's sequence, fed to the end of its prefill.
struct DecodeRequest {
  const Prompt* prompt;
  const BranchPlan* plan;
  size_t next_step;
  Outcome* outcome;
  Sequence sequence;
  std::optional<Prediction> next;  // From the last token fed.
};

// What the prompt's first reply may not hold. Prompts can share a batch only if they agree in it.
std::vector<int> barred_at_first(const Prompt& prompt, const SweepOptions& options);

// Writes the replies and the use of memory to each outcome.
void generate_replies(Engine& engine, std::vector<DecodeRequest> requests,
                      const SweepOptions& options);

}  // namespace kvstress
