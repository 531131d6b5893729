// Joins runs: the shards of one, or other cells over the same samples.
#pragma once

#include <span>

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

// Keeps apart the cells of the programs that a merge joins: the engine, servers, and whatever made
// predictions. Each has a `full` of its own, and may have a method of another's name.

// Renames the cells in the sources' plans and records, so that a policy's name belongs to one
// program and a record's `reference` is the `full` of its own. The engine keeps its names. Others
// get `@` and their source's name where theirs are taken, as in `full@kvpress`.
//
// The first source is the run in `--out` if `extends` is set. Returns whether that one has changed.
bool separate_programs(std::span<MergeSource> sources, bool extends);

}  // namespace kvstress
