// One sample through the sweep again: as it ran, under watch, and with its needle protected.
#pragma once

#include "evaluator/runners/engine/engine_runner.h"
#include "records/findings/explanation.h"

namespace kvstress {

struct Replay {
  SampleRecord of_full;
  SampleRecord of_cell;
  Explanation explanation;  // Without what only the stored run knows.
};

// The sample has a needle. `turn` counts from 1, and is checked before any work.
void check_turn(const Sample& sample, std::optional<int> turn);
// The runner has started, on a plan of this cell and its `full`.
Replay replay_sample(EngineRunner& runner, const Manifest& manifest, const TaskSet& set,
                     const CellKey& cell, int index, std::optional<int> turn);

// The names of the fields of samples.jsonl that `stored` has and `replayed` does not repeat.
std::vector<std::string> record_differences(const SampleRecord& stored,
                                            const SampleRecord& replayed);

}  // namespace kvstress
