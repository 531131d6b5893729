// A config's policies, budgets and regimes as cells of the engine.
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
// Without its task and length.
CellKey key_of(const Compression& cell);

// For tools that look into the cache: why the cell has no meaning on this model, if so.
std::optional<std::string> why_not(const Compression& cell, const ModelConfig& model);

// Say which of the given settings change nothing: the keys of one policy, which runs in these
// regimes, and all that decide the cells.
void notice_idle_keys(const Policy& policy, const std::vector<Regime>& regimes,
                      const Notice& notice);
void notice_idle_cell_settings(const RunConfig& config, const Notice& notice);

}  // namespace kvstress
