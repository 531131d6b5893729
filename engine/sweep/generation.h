// Greedy decoding of many sequences together, through all the turns of their prompts.
#pragma once

#include "engine/sweep/sweep.h"

namespace kvstress {

// One cell's sequence, fed to the end of its reading (see plan.h).
struct Speaker {
  const Prompt* prompt;
  const Policy* policy;
  Outcome* outcome;
  Sequence sequence;
  std::optional<Prediction> next;  // From the last token fed.
  const Inspection* inspection = nullptr;
  int uncompressed_tokens = 0;  // As in BranchPlan.
};

// What the prompt's first reply may not hold. Prompts can share a batch only if they agree in it.
std::vector<int> barred_at_first(const Prompt& prompt, const SweepOptions& options);

// Writes the replies and the use of memory to each outcome.
void generate_replies(Engine& engine, std::vector<Speaker> speakers, const SweepOptions& options);

}  // namespace kvstress
