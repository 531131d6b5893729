// A whole run, from its config to its folder. The `run` command adds only a display.
#pragma once

#include "evaluator/plan/manifest.h"

namespace kvstress {

struct RunningScore {
  CellKey cell;
  double value = 0;  // Of the task's main metric.
};

struct RunProgress {
  std::string set;  // "uuid at length 2048"
  int samples_done = 0;
  int samples = 0;      // Of that set, in this shard.
  double fraction = 0;  // Of the work that this call has to do, over all sets.
  std::optional<double> seconds_left;
  std::vector<RunningScore> scores;  // The set's cells that have a score yet.
};

struct RunObserver {
  Notice notice = [](std::string_view) {};
  // Called often, on the calling thread, once work has begun. Throwing stops the run, which keeps
  // its finished samples.
  std::function<void(const RunProgress&)> progress = [](const RunProgress&) {};
};

struct RunResult {
  std::filesystem::path folder;
  Report report;
};

// Resumes or extends the run that `out` holds. Without `out`, the folder is one under runs/ that is
// named after the settings, the model and the build; with endpoints, it is a new one each time.
RunResult run_evaluation(RunConfig config, const RunObserver& observer = {});

struct SetEstimate {
  PlannedSet set;
  int samples = 0;  // Those of this shard that are still to run.
  int64_t tokens = 0;
  double seconds = 0;
  int64_t memory_bytes = 0;        // With all of a sample's cells at once, weights included.
  int64_t least_memory_bytes = 0;  // With one cell at a time.
  int64_t requests = 0;            // To all endpoints.
};

struct RunEstimate {
  std::string model_name;
  std::vector<ShownSetting> settings;
  std::vector<SetEstimate> sets;
  std::vector<InapplicableCell> not_applicable;
  int64_t weight_bytes = 0;
  int64_t memory_limit_bytes = 0;
  bool uses_servers = false;  // Then time and memory are not known.
};

// Makes the run's checks, but writes nothing, downloads no weights and asks no endpoint.
RunEstimate estimate_evaluation(RunConfig config, const Notice& notice);

}  // namespace kvstress
