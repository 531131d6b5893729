// A run's folder and its model, from the first check to the last record. `run` and `search` differ
// only in what they do in between.
#pragma once

#include "evaluator/run/preparation.h"
#include "evaluator/run/run.h"
#include "evaluator/run/run_writer.h"
#include "records/folder_lock.h"

namespace kvstress {

// Locks `out`, or checks that runs/ can be written. Early, so that a failure costs no download.
std::unique_ptr<FolderLock> claim_folder(const Execution& execution);
// The same command finds the same folder, and no change of input can find one that refuses it.
std::filesystem::path default_folder(const Manifest& manifest);

struct OpenRun {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<FolderLock> lock;
  std::unique_ptr<Preparation> preparation;
  ModelWeights weights;
  std::filesystem::path folder;

  // Before the weights are loaded.
  MemoryPlan memory() const { return preparation->memory(weight_bytes(weights)); }
};

// `config` is resolved, and has no endpoints. `suffix` ends the name of a default folder.
// `on_planned` may refuse the plan before any weights are downloaded. Nothing is written yet.
OpenRun open_run(RunConfig config, const Notice& notice, std::string_view suffix = "",
                 const std::function<void(const Manifest&)>& on_planned = {});

// Whatever ends the work, the finished samples are kept.
RunResult write_run(RunWriter& writer, const std::filesystem::path& folder,
                    const std::function<void()>& work);

// Of the cells that have one yet.
std::vector<RunningScore> running_scores(const RecordIndex& index, std::span<const CellKey> cells);

}  // namespace kvstress
