// Which record of a run `explain` is to replay.
#pragma once

#include <optional>
#include <string>

#include "evaluator/plan/manifest.h"

namespace kvstress {

// What is left open is chosen. A task or policy may be named without its keys.
struct RecordChoice {
  std::optional<std::string> task;
  std::optional<int> length;
  std::optional<std::string> policy;
  std::optional<Budget> budget;
  std::optional<Regime> regime;
  std::optional<int> sample;
};

// Among those that fit, in the order of the run's table: the first that `full` gets right and the
// cell does not; or else, with a notice, the nearest thing to it. If none fits, the Error lists
// what the run has.
const SampleRecord& choose_record(const StoredRun& run, const RecordChoice& choice,
                                  const Notice& notice);

// Null if the run lacks it.
const SampleRecord* find_record(const StoredRun& run, const CellKey& cell, int sample);

}  // namespace kvstress
