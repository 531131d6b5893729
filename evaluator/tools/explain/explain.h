// Replays one sample of a stored run, watches what the cache does with its needle, and tests
// whether that was the cause.
#pragma once

#include "evaluator/plan/manifest.h"
#include "evaluator/tools/explain/choice.h"
#include "records/findings/explanation.h"

namespace kvstress {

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
