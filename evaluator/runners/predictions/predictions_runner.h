// Another program's predictions, as answers that it gave earlier. Each file is a cell.
#pragma once

#include "evaluator/runners/predictions/probe_file.h"
#include "evaluator/runners/runner.h"

namespace kvstress {

struct PredictionSet {
  std::string name;  // The cell's policy. `full` is the reference.
  std::filesystem::path file;
  // As the other program declares them. A line's own `bytes` outrank the set's.
  std::optional<std::string> budget;
  std::optional<Regime> regime;
  std::optional<int64_t> bytes;
  std::string label;
};

// NAME=FILE, where NAME may carry keys: `snapkv:budget=20%:regime=before-question:bytes=9M=FILE`.
// Any other key stays part of the name.
PredictionSet parse_prediction_set(std::string_view text);

// Refuses `full`'s file as a method's too.
void refuse_shared_file(std::span<const PredictionSet> sets);

// Reads and checks them all: each must answer every probe exactly once. Both must outlive it.
std::unique_ptr<Runner> make_predictions_runner(const ProbeFile& probes,
                                                std::span<const PredictionSet> sets);

}  // namespace kvstress
