// Settings that were given and change nothing, which the user would otherwise take to be in force.
// They are not refused, since one script or config file may serve several runs.
#pragma once

#include "engine/policies/policy.h"
#include "evaluator/plan/workload.h"

namespace kvstress {

// Those that decide the samples. The workload is prepared. A policy may read the filler too.
void notice_idle_sample_settings(const RunConfig& config, const Workload& workload,
                                 bool policy_reads_filler, const Notice& notice);
// The keys of one policy, which runs in these regimes.
void notice_idle_keys(const Policy& policy, const std::vector<Regime>& regimes,
                      const Notice& notice);
// Those that decide the cells. The policies are resolved.
void notice_idle_cell_settings(const RunConfig& config, const Notice& notice);

}  // namespace kvstress
