// A config's policies, budgets and regimes as the cells of one set of samples.
#pragma once

#include "engine/sweep/prompt.h"
#include "evaluator/plan/workload.h"

namespace kvstress {

// Expands suites and swept values. Refuses an unknown policy or key, and spells the reference as
// reports expect it.
void resolve_policies(RunConfig& config);

// Without a `kv` in the config, the cache has the type of the weights.
PolicyDefaults defaults_of(const RunConfig& config, NumberType weights = NumberType::kF32);

// The policy in each of the grid's regimes at each budget, or alone if it evicts nothing.
std::vector<Compression> compressions_of(const std::shared_ptr<const Policy>& policy,
                                         const Grid& grid);
// Why the cell has no meaning on this model, whatever the task, if so.
std::optional<std::string> why_not(const Compression& cell, const ModelConfig& model);

// `full` comes first. Cells that have no meaning go to `not_applicable`, with the reason.
PlannedSet plan_cells(const RunConfig& config, const WorkSet& set, const ModelConfig& model,
                      const Tokenizer& tokenizer, std::vector<InapplicableCell>& not_applicable);

// One for each of the set's cells.
std::vector<Compression> compressions_of(const PlannedSet& set, const RunConfig& config);

}  // namespace kvstress
