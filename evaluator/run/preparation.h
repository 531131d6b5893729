// Everything that comes before the weights, cheapest checks first. Nothing here writes to the run.
#pragma once

#include "evaluator/plan/model_source.h"
#include "evaluator/run/set_sweep.h"
#include "evaluator/runners/engine/machine.h"
#include "evaluator/runners/server/server_sweep.h"

namespace kvstress {

// Refuses what can be refused from the config alone.
RunConfig resolve_config(RunConfig config);

class Preparation {
 public:
  // `config` is resolved. If its `out` holds a run, the plan covers that run's cells too.
  Preparation(RunConfig config, const Backend& backend, const Notice& notice)
      : Preparation(std::move(config), &backend, notice) {}
  // For a config with endpoints. Only manifest() and server_sweeps() then apply.
  Preparation(RunConfig config, const Notice& notice)
      : Preparation(std::move(config), nullptr, notice) {}

  const Manifest& manifest() const { return manifest_; }
  const ModelConfig& model() const { return model_; }
  bool has_local_weights() const { return source_.is_local(); }

  // Downloads and checks the weights, and completes the manifest with their digest.
  ModelWeights open_weights();
  MemoryPlan memory(int64_t weight_bytes) const;
  // The work that `index` lacks, set by set.
  std::vector<SetSweep> sweeps(const RecordIndex& index) const;
  // The same for some cells and samples of one of the planned sets. `part` must outlive it.
  SetSweep sweep_of(const PlannedSet& part, const RecordIndex& index) const;
  std::vector<ServerSweep> server_sweeps(const RecordIndex& index) const;
  // Python policies whose records in `out` were made by another source.
  std::vector<std::string> outdated_policies() const;

 private:
  Preparation(RunConfig config, const Backend* backend, const Notice& notice);

  void plan(const Notice& notice);
  void plan_for_engine();
  void plan_for_servers(const Notice& notice);
  void refuse_changes(const std::vector<std::string>& changes) const;
  void inherit_origins();

  std::optional<Manifest> before_;
  const Backend* backend_;  // None with endpoints.
  Manifest manifest_;
  ModelSource source_;
  ModelConfig model_;
  int longest_tokens_ = 0;
  std::optional<Workload> workload_;
};

}  // namespace kvstress
