#include "evaluator/runners/engine/cells.h"

#include <set>

#include "common/error.h"
#include "common/lists.h"
#include "evaluator/runners/engine/metadata.h"
#include "evaluator/settings/sweep_size.h"

namespace kvstress {
namespace {

// A probe's samples are all alike. In data, an item without its answer gets a warning instead.
std::optional<std::string> why_no_oracle(const WorkSet& set, const Tokenizer& tokenizer) {
  const bool may_have_needles =
      set.task->kind() == RequestKind::kGenerate &&
      (!is_probe(set.name) || has_needle(tokenizer, set.samples->sample(0)));
  if (may_have_needles) return std::nullopt;
  return "the task has no needle for an oracle to mark";
}

}  // namespace

PolicyDefaults defaults_of(const RunConfig& config, NumberType weights) {
  return {kv_format_named(config.kv.empty() ? name_of(weights) : config.kv),
          config.policy_defaults};
}

void resolve_policies(RunConfig& config) {
  for (const std::string& preset : config.policy_defaults) {
    // `full` is the reference, whose one setting is the run's `kv`.
    if (!Policy(preset).evicts()) throw Error("policy_defaults cannot change {}", preset);
  }
  for (Grid& grid : config.grids) {
    std::vector<std::string> specs;
    for (const std::string& spec : expand_policies(grid.policies)) {
      const Policy policy(spec, defaults_of(config));
      const bool is_reference = !policy.evicts() && spec.find(':') == std::string::npos;
      add_new(specs, is_reference ? std::string(kFullPolicy) : policy.spec());
    }
    grid.policies = std::move(specs);
    check_sweep_size(config);
  }
}

std::vector<Compression> compressions_of(const std::shared_ptr<const Policy>& policy,
                                         const Grid& grid) {
  if (!policy->evicts()) return {Compression{policy}};
  std::vector<Compression> cells;
  for (const Regime regime : grid.regimes) {
    for (const std::string& budget : grid.budgets)
      cells.push_back({policy, Budget(budget), regime});
  }
  return cells;
}

std::optional<std::string> why_not(const Compression& cell, const ModelConfig& model) {
  if (auto reason = cell.policy->why_not(model)) return reason;
  return cell.policy->why_not(cell.regime);
}

PlannedSet plan_cells(const RunConfig& config, const WorkSet& set, const ModelConfig& model,
                      const Tokenizer& tokenizer, std::vector<InapplicableCell>& not_applicable) {
  const CellKey full{set.name, set.length, std::string(kFullPolicy)};
  PlannedSet planned{set.name, set.length, set.samples->size(), {full}};
  std::set<CellKey> seen = {full};
  const auto add = [&](const Policy& policy, CellKey key) {
    if (!seen.insert(key).second) return;
    std::optional<std::string> reason = policy.why_not(model);
    if (!reason && key.regime) reason = set.task->why_not_in(*key.regime);
    if (!reason && key.regime) reason = policy.why_not(*key.regime);
    if (!reason && policy.metadata_request().answers) reason = why_no_oracle(set, tokenizer);
    if (!reason) return planned.cells.push_back(std::move(key));
    not_applicable.push_back({std::move(key), *reason});
  };
  for (const size_t index : set.grids) {
    const Grid& grid = config.grids[index];
    for (const std::string& spec : grid.policies) {
      for (const Compression& cell :
           compressions_of(std::make_shared<Policy>(spec, defaults_of(config)), grid)) {
        add(*cell.policy,
            cell.budget ? CellKey{set.name, set.length, spec, cell.budget->text(), cell.regime}
                        : CellKey{set.name, set.length, spec});
      }
    }
  }
  return planned;
}

std::vector<Compression> compressions_of(const PlannedSet& set, const RunConfig& config) {
  // Cells that share a Policy also share its scores in a sweep.
  std::map<std::string, std::shared_ptr<const Policy>> policies;
  std::vector<Compression> compressions;
  for (const CellKey& cell : set.cells) {
    std::shared_ptr<const Policy>& policy = policies[cell.policy];
    if (!policy) policy = std::make_shared<Policy>(cell.policy, defaults_of(config));
    compressions.push_back({policy,
                            cell.budget ? std::optional(Budget(*cell.budget)) : std::nullopt,
                            cell.regime.value_or(Regime::kStreaming)});
  }
  return compressions;
}

}  // namespace kvstress
