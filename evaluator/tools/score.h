// Another program's predictions for `probes`, as a run.
#pragma once

#include "evaluator/plan/manifest.h"

namespace kvstress {

struct PredictionSet {
  std::string name;  // The cell's policy. `full` is the reference.
  std::filesystem::path file;
  // As the other program declares them. A line's own `bytes` outrank the set's.
  std::optional<std::string> budget;
  std::optional<Regime> regime;
  std::optional<int64_t> bytes;
};

// NAME=FILE, where NAME may carry keys: `snapkv:budget=20%:regime=before-question:bytes=9M=FILE`.
// Any other key stays part of the name.
PredictionSet parse_prediction_set(std::string_view text);

// Every set must answer every probe exactly once. A run of predictions in `out` is extended.
Report score_predictions(const std::filesystem::path& probes, std::span<const PredictionSet> sets,
                         const std::filesystem::path& out, const Notice& notice);

}  // namespace kvstress
