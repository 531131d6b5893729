// Replays one sample of a stored run, watches what the cache does with its needle, and tests
// whether that was the cause.
#pragma once

#include "evaluator/plan/manifest.h"
#include "records/findings/explanation.h"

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

struct ExplainRequest {
  std::filesystem::path run;
  RecordChoice choice;
  std::optional<int> turn;  // From 1. By default, the first that the cell gets wrong.
  // Where the run's inputs are now, if they have moved. Their digests must be the same.
  std::optional<std::string> model;
  std::optional<std::string> filler;
  std::optional<std::filesystem::path> data_dir;
  // By default, the run's device and SIMD target. With `allow_mixed`, a replay that is not the
  // stored record is explained all the same, and marked.
  Execution execution;
};

struct ExplainResult {
  std::filesystem::path folder;  // The run's.
  Explanation explanation;

  // What it is stored under: one name for each cell, sample and turn.
  std::string name() const;
};

// It writes nothing.
ExplainResult explain_sample(const ExplainRequest& request, const Notice& notice);

}  // namespace kvstress
