// Where each cell leaves the one full-attention pass over a prompt, and with what budget.
#pragma once

#include "engine/cache/vote_schedule.h"
#include "engine/sweep/prompt.h"

namespace kvstress {

struct BranchPlan {
  int outcome = 0;  // Its place in Prompt::cells.
  const Policy* policy = nullptr;
  std::optional<int> budget;        // In entries. None for `full`.
  std::vector<Eviction> evictions;  // By layer, with a budget.
  bool streams = false;             // Otherwise a budget is one cut, made at the branch.
  int at = 0;                       // The tokens that it takes over from the shared pass.
  PromptLengths prompt;
  std::vector<VoteSchedule> votes;
  int unevicted = std::numeric_limits<int>::max();  // The most tokens that no layer evicts any of.
  bool keeps_hidden = false;                        // For an inspection that recomputes attention.

  // Until more tokens than this have been read, each prediction is still that of `full`.
  int uncompressed_tokens = 0;
  std::vector<std::string> warnings;
  const Inspection* inspection = nullptr;
  bool is_reference = false;  // It is the `full` that the prompt's cells are graded against.

  bool cuts() const { return budget && !streams; }
  bool shares_scores_with(const BranchPlan& other) const;
  // Of the policy and the inspection.
  CacheSpec cache_spec() const;
};

// Tokens that all cells read before their own steps begin: up to a script's first mark or turn.
struct Prefill {
  std::vector<int> tokens;
  std::vector<BranchPlan> branches;  // By ascending `at`; those that share scores are neighbours.
  CacheSpec cache_spec;              // Of all the branches.
  size_t next_step = 0;              // kGenerate: the first that the cells take by themselves.
  std::vector<int> choices;          // kScore: the turns that have this prompt.

  // Those of the branches from `first` on.
  std::vector<VoteSchedule> votes(size_t first) const;
};

// One, except for choices whose contexts differ and cells whose caches do not agree, as with two
// number types. A reference is the last branch of the first, and a press has no branch.
std::vector<Prefill> plan_prefills(const ModelConfig& model, std::span<const Compression> cells,
                                   const Prompt& prompt);

}  // namespace kvstress
