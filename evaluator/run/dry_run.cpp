// What a run would take, from the same checks and the same plan.
#include "evaluator/run/open_run.h"
#include "evaluator/run/run.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

RecordIndex stored_records(const Preparation& preparation) {
  const Manifest& manifest = preparation.manifest();
  RecordIndex index(manifest);
  if (const auto& out = manifest.config.execution.out)
    index.add_journal(*out / kSamplesFile, preparation.outdated_policies());
  return index;
}

RunEstimate estimate_on_servers(const RunConfig& config, const Notice& notice) {
  const Preparation preparation(config, notice);
  const Manifest& manifest = preparation.manifest();
  const RecordIndex index = stored_records(preparation);
  RunEstimate estimate{.model_name = manifest.model.name,
                       .settings = to_report(manifest).settings,
                       .uses_servers = true};
  for (const ServerSweep& sweep : preparation.server_sweeps(index)) {
    const ServerCost cost = sweep.estimate();
    estimate.sets.push_back({.set = sweep.planned(),
                             .samples = sweep.pending(),
                             .tokens = cost.tokens,
                             .requests = cost.requests});
  }
  return estimate;
}

}  // namespace

RunEstimate estimate_evaluation(RunConfig config, const Notice& notice) {
  config = resolve_config(std::move(config));
  if (!config.endpoints.empty()) return estimate_on_servers(config, notice);
  const Execution execution = config.execution;
  const std::unique_ptr<Backend> backend = make_backend(execution, notice);
  Preparation preparation(std::move(config), *backend, notice);
  const MemoryPlan memory = preparation.memory(preparation.has_local_weights()
                                                   ? weight_bytes(preparation.open_weights())
                                                   : estimate_weight_bytes(preparation.model()));
  const Manifest& manifest = preparation.manifest();
  const RecordIndex index = stored_records(preparation);

  RunEstimate estimate{.model_name = manifest.model.name,
                       .settings = to_report(manifest).settings,
                       .not_applicable = manifest.not_applicable,
                       .weight_bytes = memory.weight_bytes,
                       .memory_limit_bytes = memory.limit_bytes};
  if (manifest.config.kv.empty()) estimate.settings.push_back({"kv", "f32 (presumed)"});
  estimate.settings.push_back({"threads", std::to_string(manifest.threads)});
  const MachineSpeed speed = measure_machine_speed(*backend);
  const int64_t fixed_bytes = memory.weight_bytes + memory.overhead_bytes;
  for (const SetSweep& sweep : preparation.sweeps(index)) {
    const SweepEstimate cost = sweep.estimate(preparation.model());
    estimate.sets.push_back({sweep.planned(), sweep.pending(), cost.tokens, speed.seconds(cost),
                             fixed_bytes + cost.cache_bytes, fixed_bytes + cost.least_cache_bytes});
  }
  return estimate;
}

}  // namespace kvstress
