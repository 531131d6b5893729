#include "evaluator/run/open_run.h"

#include "common/digest.h"
#include "common/error.h"
#include "common/lists.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRunsFolder = "runs";

}  // namespace

std::unique_ptr<FolderLock> claim_folder(const Execution& execution) {
  if (execution.out) return std::make_unique<FolderLock>(*execution.out);
  require_writable(kRunsFolder);
  return nullptr;
}

fs::path default_folder(const Manifest& manifest) {
  const Report report = to_report(manifest);
  Digest digest;
  digest.add(report.config_json).add(report.model_json);
  digest.add(manifest.origins[0].build).add(manifest.origins[0].device);
  digest.add(manifest.origins[0].simd + manifest.origins[0].asked_at);
  for (const TaskDescription& task : manifest.tasks) digest.add(task.data_digest);
  return fs::path(kRunsFolder) /
         (fs::path(manifest.model.name).filename().string() + "-" + digest.finish().substr(0, 8));
}

OpenRun open_run(RunConfig config, const Notice& notice, std::string_view suffix,
                 const std::function<void(const Manifest&)>& on_planned) {
  // A default folder that holds a run is opened twice, and nothing is to be told twice.
  std::vector<std::string> told;
  const Notice once = [&](std::string_view text) {
    if (!holds(told, text)) notice(told.emplace_back(text));
  };
  Execution& execution = config.execution;
  OpenRun run{make_backend(execution, once), claim_folder(execution)};
  run.preparation = std::make_unique<Preparation>(config, *run.backend, once);
  if (on_planned) on_planned(run.preparation->manifest());
  run.weights = run.preparation->open_weights();
  run.folder =
      execution.out ? *execution.out : default_folder(run.preparation->manifest()).concat(suffix);
  if (!execution.out && fs::exists(run.folder / kReportFile)) {
    // That run may have been extended since, so it is checked and planned for like any other.
    execution.out = run.folder;
    // The choice has been made.
    if (execution.device == "auto") execution.device = run.backend->device();
    return open_run(std::move(config), once, suffix, on_planned);
  }
  if (!run.lock) run.lock = std::make_unique<FolderLock>(run.folder);
  return run;
}

RunResult write_run(RunWriter& writer, const fs::path& folder, const std::function<void()>& work) {
  try {
    writer.begin();
    work();
    return {folder, writer.finish()};
  } catch (const Error& error) {
    writer.save_if_possible();
    if (writer.manifest().config.endpoints.empty()) {
      throw Error(
          "{}\nThe finished samples are kept in {}, and the same command resumes from there",
          error.what(), folder.string());
    }
    if (writer.index().size() == 0) throw;
    throw Error(
        "{0}\nThe finished samples are kept in {1}, and no failed request was scored.\n"
        "The same command with --out {1} --allow-mixed resumes from there",
        error.what(), folder.string());
  } catch (...) {
    writer.save_if_possible();
    throw;
  }
}

std::vector<RunningScore> running_scores(const RecordIndex& index, std::span<const CellKey> cells) {
  std::vector<RunningScore> scores;
  for (const CellKey& cell : cells) {
    if (const std::optional<double> score = index.running_score(cell))
      scores.push_back({cell, *score});
  }
  return scores;
}

}  // namespace kvstress
