// A whole run, from its config to its folder. The `run` command adds only a display.
#pragma once

#include "evaluator/run/loop.h"
#include "evaluator/run/planning.h"
#include "evaluator/run/run_writer.h"
#include "records/folder_lock.h"

namespace kvstress {

struct RunningScore {
  CellKey cell;
  double value = 0;  // Of the task's main metric.
};

class Run;

struct RunProgress {
  std::string set;  // "uuid at length 2048"
  int samples_done = 0;
  int samples = 0;      // Of that set, in this shard.
  double fraction = 0;  // Of the work that this call has to do, over all sets.
  std::optional<double> seconds_left;
  std::vector<RunningScore> scores;  // The set's cells that have a score yet.
  // For those who show more than that. A hunt has no run.
  const Run* run = nullptr;
  size_t set_in_plan = 0;
};

struct RunObserver {
  Notice notice = [](std::string_view) {};
  // Called often, on the calling thread, once work has begun. Throwing stops the run, which keeps
  // its finished samples.
  std::function<void(const RunProgress&)> progress = [](const RunProgress&) {};
};

struct RunResult {
  std::filesystem::path folder;
  Report report;
};

// A planned run in its locked folder. `run` and `search` differ only in which samples they ask for.
class Run {
 public:
  struct Options {
    std::string folder_suffix;  // Ends the name of a default folder.
    // May refuse the plan before any weights are downloaded.
    std::function<void(const Manifest&)> check_plan = [](const Manifest&) {};
    std::function<void(Manifest&)> mark = [](Manifest&) {};  // Before it is first written.
  };

  // Some work, with its cost. It is known to fit in memory.
  using Agenda = std::vector<std::pair<PendingSamples, Cost>>;

  // `config` is resolved. Without `out`, the folder is one under runs/ that is named after the
  // settings, the model and the runner's origin. Nothing is written yet.
  Run(RunConfig config, Runner& runner, const RunObserver& observer, const Options& options);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return writer_->manifest(); }
  const RecordIndex& index() const { return writer_->index(); }

  // What these sets, or parts of them, still lack. They must outlive the result.
  Agenda schedule(std::span<const PlannedSet> sets);
  // Calls `work` with the folder open for writing. Whatever ends it, finished samples are kept.
  RunResult record(const std::function<void()>& work);
  // Within `work`: journals each sample, tells the observer, and then shows `also` its records.
  void work_through(const Agenda& agenda,
                    const std::function<void(const SampleRecord&)>& also = {});
  void stop_early(const CellKey& cell, int samples) { writer_->stop_early(cell, samples); }
  // Tells the observer what is to be run, and the tasks' warnings if anything is.
  void announce() const;
  // Lets the runner load what it needs, unless it has.
  void start();

 private:
  Runner& runner_;
  const RunObserver& observer_;
  std::unique_ptr<FolderLock> lock_;
  std::optional<Plan> plan_;
  std::filesystem::path folder_;
  std::optional<RunWriter> writer_;
  bool has_started_ = false;
  bool has_worked_ = false;
  std::optional<MachineSpeed> speed_;  // Once some work has been worth a trial.
};

// Does the work, and tells `notice` how long it took.
void notice_duration(const Notice& notice, const std::function<void()>& work);

// Resumes or extends the run that `out` holds. The second takes a resolved config.
RunResult run_evaluation(RunConfig config, const RunObserver& observer = {});
RunResult run_evaluation(RunConfig config, Runner& runner, const RunObserver& observer = {});

struct SetEstimate {
  PlannedSet set;
  int samples = 0;  // Those of this shard that are still to run.
  Cost cost;
};

struct RunEstimate {
  Report report;  // Without cells.
  std::vector<SetEstimate> sets;
  std::optional<MemoryPlan> memory;  // As far as the runner knows them.
  std::optional<MachineSpeed> speed;
};

// Makes the run's checks, but writes nothing, downloads no weights and asks no endpoint.
RunEstimate estimate_evaluation(RunConfig config, const Notice& notice);

}  // namespace kvstress
