#include "evaluator/run/run.h"

#include <chrono>

#include "common/digest.h"
#include "common/error.h"
#include "common/progress.h"
#include "evaluator/run/pace.h"
#include "evaluator/run/preparation.h"
#include "evaluator/store/folder_lock.h"
#include "evaluator/store/run_writer.h"
#include "reports/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRunsFolder = "runs";
// Good enough to weigh one set against another in a run too short to be worth a trial.
constexpr MachineSpeed kTypicalSpeed{.flops_per_second = 2e11, .bytes_per_second = 2e10};
constexpr double kSecondsWorthATrial = 5;

// The same command finds the same folder, and no change of input can find one that refuses it.
fs::path default_folder(const Manifest& manifest) {
  const Report report = to_report(manifest);
  Digest digest;
  digest.add(report.config_json).add(report.model_json);
  digest.add(manifest.origins[0].build).add(manifest.origins[0].device);
  digest.add(manifest.origins[0].simd);
  for (const TaskDescription& task : manifest.tasks) digest.add(task.data_digest);
  return fs::path(kRunsFolder) /
         (fs::path(manifest.model.name).filename().string() + "-" + digest.finish().substr(0, 8));
}

std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string announcement(const RunWriter& writer, const fs::path& folder) {
  const Manifest& manifest = writer.manifest();
  int64_t cells = 0;
  int64_t samples = 0;
  int64_t missing = 0;
  for (const PlannedSet& set : manifest.plan) {
    cells += std::ssize(set.cells);
    samples += manifest.config.shard.share_of(set.samples);
    missing += writer.index().missing_samples(set);
  }
  const std::string size = count_of(samples, "sample") + ", " + count_of(cells, "cell");
  if (writer.index().size() > 0) {
    return missing == 0 ? fmt::format("{} already holds this run ({})", folder.string(), size)
                        : fmt::format("Resuming {}: {}; {} to run", folder.string(), size, missing);
  }
  const Origin& origin = manifest.origins.back();
  return fmt::format("Running {} on {} ({}, {}): {}", manifest.model.name, origin.device,
                     origin.simd, count_of(manifest.threads, "thread"), size);
}

// Runs the sets one after another, journals each sample and tells the observer.
class Worker {
 public:
  Worker(RunWriter& writer, const RunObserver& observer, Pace pace)
      : writer_(writer), observer_(observer), pace_(pace) {}

  void run(Engine& engine, const SetSweep& sweep, double work, int64_t cache_limit_bytes) {
    const PlannedSet& set = sweep.planned();
    progress_.set = set.name();
    progress_.samples = writer_.manifest().config.shard.share_of(set.samples);
    progress_.samples_done = progress_.samples - sweep.pending();
    read_scores(set);
    tell();
    sweep.run(engine, {.cache_limit_bytes = cache_limit_bytes, .on_progress = [&] { tell(); }},
              [&](std::span<const SampleRecord> records) {
                writer_.append(records);
                ++progress_.samples_done;
                pace_.finish(work / sweep.pending(), elapsed_seconds());
                read_scores(set);
              });
    tell();
  }

  double elapsed_seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  void read_scores(const PlannedSet& set) {
    progress_.scores.clear();
    for (const CellKey& cell : set.cells) {
      const std::optional<double> score = writer_.index().running_score(cell);
      if (score) progress_.scores.push_back({cell, *score});
    }
  }

  // Not between the samples of a finished batch: a stop there would throw the others away.
  void tell() {
    progress_.fraction = pace_.fraction();
    progress_.seconds_left = pace_.seconds_left(elapsed_seconds());
    observer_.progress(progress_);
  }

  RunWriter& writer_;
  const RunObserver& observer_;
  Pace pace_;
  RunProgress progress_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// The sets that have work left, and what each costs.
struct Agenda {
  std::vector<SetSweep> sweeps;
  std::vector<SweepEstimate> costs;

  double seconds(const MachineSpeed& speed) const {
    double total = 0;
    for (const SweepEstimate& cost : costs) total += speed.seconds(cost);
    return total;
  }
};

Agenda make_agenda(const Preparation& preparation, const RecordIndex& index,
                   const MemoryPlan& memory) {
  Agenda agenda;
  for (SetSweep& sweep : preparation.sweeps(index)) {
    if (sweep.pending() == 0) continue;
    agenda.costs.push_back(sweep.estimate(preparation.model()));
    memory.require(agenda.costs.back().least_cache_bytes, sweep.planned().name());
    agenda.sweeps.push_back(std::move(sweep));
  }
  return agenda;
}

void work_through(const Agenda& agenda, Engine& engine, const MemoryPlan& memory, RunWriter& writer,
                  const RunObserver& observer) {
  for (const TaskDescription& task : writer.manifest().tasks) {
    for (const std::string& warning : task.warnings) observer.notice(task.name + ": " + warning);
  }
  const bool is_long = agenda.seconds(kTypicalSpeed) > kSecondsWorthATrial;
  const MachineSpeed speed = is_long ? measure_machine_speed(engine.backend()) : kTypicalSpeed;
  Worker worker(writer, observer, Pace(agenda.seconds(speed), is_long));
  for (size_t i = 0; i < agenda.sweeps.size(); ++i) {
    worker.run(engine, agenda.sweeps[i], speed.seconds(agenda.costs[i]),
               memory.cache_limit_bytes());
  }
  observer.notice("Finished in " + format_duration(worker.elapsed_seconds()));
}

}  // namespace

RunResult run_evaluation(RunConfig config, const RunObserver& observer) {
  config = resolve_config(std::move(config));
  const Execution execution = config.execution;
  std::unique_ptr<Backend> backend = make_backend(execution, observer.notice);
  std::optional<FolderLock> lock;
  if (execution.out) {
    lock.emplace(*execution.out);
  } else {
    FolderLock::check_writable(kRunsFolder);
  }
  Preparation preparation(config, *backend, observer.notice);
  const ModelWeights weights = preparation.open_weights();
  const fs::path folder = execution.out.value_or(default_folder(preparation.manifest()));
  if (!execution.out && fs::exists(folder / kReportFile)) {
    // That run may have been extended since, so it is checked and planned for like any other.
    config.execution.out = folder;
    // The choice has been made and told.
    if (execution.device == "auto") config.execution.device = backend->device();
    return run_evaluation(std::move(config), observer);
  }
  if (!lock) lock.emplace(folder);

  RunWriter writer(folder, preparation.manifest(), preparation.outdated_policies());
  const MemoryPlan memory = preparation.memory(weight_bytes(weights));
  const Agenda agenda = make_agenda(preparation, writer.index(), memory);
  observer.notice(announcement(writer, folder));
  std::optional<Engine> engine;
  if (!agenda.sweeps.empty()) engine.emplace(preparation.model(), weights, std::move(backend));
  try {
    writer.begin();
    if (engine) work_through(agenda, *engine, memory, writer, observer);
    return {folder, writer.finish()};
  } catch (const Error& error) {
    writer.save_if_possible();
    throw Error("{}\nThe finished samples are kept in {}, and the same command resumes from there",
                error.what(), folder.string());
  } catch (...) {
    writer.save_if_possible();
    throw;
  }
}

RunEstimate estimate_evaluation(RunConfig config, const Notice& notice) {
  config = resolve_config(std::move(config));
  const Execution execution = config.execution;
  const std::unique_ptr<Backend> backend = make_backend(execution, notice);
  Preparation preparation(std::move(config), *backend, notice);
  const MemoryPlan memory = preparation.memory(preparation.has_local_weights()
                                                   ? weight_bytes(preparation.open_weights())
                                                   : estimate_weight_bytes(preparation.model()));
  const Manifest& manifest = preparation.manifest();
  RecordIndex index(manifest);
  if (execution.out)
    index.add_journal(*execution.out / kSamplesFile, preparation.outdated_policies());

  RunEstimate estimate{.model_name = manifest.model.name,
                       .settings = to_report(manifest).settings,
                       .not_applicable = manifest.not_applicable,
                       .weight_bytes = memory.weight_bytes,
                       .memory_limit_bytes = memory.limit_bytes};
  estimate.settings.push_back({"threads", std::to_string(manifest.threads)});
  const MachineSpeed speed = measure_machine_speed(*backend);
  const int64_t fixed_bytes = memory.weight_bytes + memory.overhead_bytes;
  for (const SetSweep& sweep : preparation.sweeps(index)) {
    const SweepEstimate cost = sweep.estimate(preparation.model());
    estimate.sets.push_back({sweep.planned(), sweep.pending(), cost.tokens, speed.seconds(cost),
                             fixed_bytes + cost.cache_bytes, fixed_bytes + cost.least_cache_bytes});
  }
  return estimate;
}

}  // namespace kvstress
