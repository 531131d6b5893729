// Another program's predictions for `probes`, as a run.
#pragma once

#include "evaluator/runners/predictions/predictions_runner.h"

namespace kvstress {

// Every set must answer every probe exactly once. A run of predictions in `out` is extended.
Report score_predictions(const std::filesystem::path& probes, std::span<const PredictionSet> sets,
                         const std::filesystem::path& out, const Notice& notice);

}  // namespace kvstress
