// One sample through the sweep again: as it ran, under watch, and with its needle protected.
#pragma once

#include "evaluator/run/set_sweep.h"
#include "reports/findings/explanation/explanation.h"

namespace kvstress {

struct Replay {
  SampleRecord of_full;
  SampleRecord of_cell;
  Explanation explanation;  // Without what only the stored run knows.
};

// `cell` is one of the sweep's, whose first is `full`. The sample has a needle. `turn` counts from
// 1, and is checked before any work.
void check_turn(const Sample& sample, std::optional<int> turn);
Replay replay_sample(Engine& engine, const SetSweep& sweep, const SweepOptions& options, int cell,
                     int index, const std::string& metric, std::optional<int> turn);

// The names of the fields of samples.jsonl that `stored` has and `replayed` does not repeat.
std::vector<std::string> record_differences(const SampleRecord& stored,
                                            const SampleRecord& replayed);

}  // namespace kvstress
