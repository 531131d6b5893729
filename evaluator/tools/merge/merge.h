// Joins runs: the shards of one, or other cells over the same samples.
#pragma once

#include "evaluator/plan/manifest.h"

namespace kvstress {

struct MergeOptions {
  bool allow_mixed = false;
  // Missing records leave an unfinished run, which `run` can complete, and are not an Error.
  bool allow_partial = false;
};

// A run, or predictions that are to become one.
struct MergeSource {
  std::string name;
  Manifest manifest;
  // Called more than once: to check the records, and to write them.
  std::function<void(const std::function<void(const SampleRecord&)>&)> visit_records;
  std::optional<std::filesystem::path> folder;  // None for predictions that are being scored.
};

// `path` is a run's folder, or either of its two files.
MergeSource stored_run(const std::filesystem::path& path);

// A run that `out` already holds counts as one more source. Nothing is written before all checks
// have passed, and a merge that was cut short can be repeated.
Report merge_runs(std::vector<MergeSource> sources, const std::filesystem::path& out,
                  const MergeOptions& options = {});

}  // namespace kvstress
