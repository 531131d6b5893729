// Samples as lines of JSON for another program to answer, and its predictions as a run.
#pragma once

#include "evaluator/plan/manifest.h"
#include "evaluator/runners/predictions/predictions_runner.h"

namespace kvstress {

struct ProbeOptions {
  bool with_ids = false;  // Add the token ids that `run` feeds, chat wrapper included.
};

// Gives `emit` one line at a time, without its end. It needs no weights, and any architecture does.
void write_probes(RunConfig config, const ProbeOptions& options, const Notice& notice,
                  const std::function<void(std::string_view)>& emit);

// Every set must answer every probe exactly once. A run of predictions in `out` is extended.
Report score_predictions(const std::filesystem::path& probes, std::span<const PredictionSet> sets,
                         const std::filesystem::path& out, const Notice& notice);

}  // namespace kvstress
