#include "evaluator/run/run.h"

#include <fmt/core.h>

#include <chrono>
#include <numeric>

#include "common/progress.h"
#include "evaluator/run/open_run.h"
#include "evaluator/run/pace.h"
#include "evaluator/runners/server/server_pool.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// Good enough to weigh one set against another in a run too short to be worth a trial.
constexpr MachineSpeed kTypicalSpeed{.flops_per_second = 2e11, .bytes_per_second = 2e10};
constexpr double kSecondsWorthATrial = 5;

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
  if (const int64_t endpoints = std::ssize(manifest.config.endpoints); endpoints > 0) {
    return fmt::format("Running {} on {}: {}", manifest.model.name, count_of(endpoints, "endpoint"),
                       size);
  }
  const Origin& origin = manifest.origins.back();
  return fmt::format("Running {} on {} ({}, {}): {}", manifest.model.name, origin.device,
                     origin.simd, count_of(manifest.threads, "thread"), size);
}

// Runs the sets one after another, journals each sample and tells the observer.
class Worker {
 public:
  Worker(RunWriter& writer, const RunObserver& observer, Pace pace)
      : writer_(writer), observer_(observer), pace_(pace) {
    for (const TaskDescription& task : writer.manifest().tasks) {
      for (const std::string& warning : task.warnings) observer.notice(task.name + ": " + warning);
    }
  }

  // Does a set's work. It calls the first now and then, and gives each sample to the second.
  using SetWork = std::function<void(const std::function<void()>&, const RecordSink&)>;

  void run(const PlannedSet& set, int pending, double cost, const SetWork& work) {
    progress_.set = set.name();
    progress_.samples = writer_.manifest().config.shard.share_of(set.samples);
    progress_.samples_done = progress_.samples - pending;
    read_scores(set);
    tell();
    work([&] { tell(); },
         [&](std::span<const SampleRecord> records) {
           writer_.append(records);
           ++progress_.samples_done;
           pace_.finish(cost / pending, elapsed_seconds());
           read_scores(set);
         });
    tell();
  }

  void finish() const { observer_.notice("Finished in " + format_duration(elapsed_seconds())); }

 private:
  double elapsed_seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  void read_scores(const PlannedSet& set) {
    progress_.scores = running_scores(writer_.index(), set.cells);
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
  const bool is_long = agenda.seconds(kTypicalSpeed) > kSecondsWorthATrial;
  const MachineSpeed speed = is_long ? measure_machine_speed(engine.backend()) : kTypicalSpeed;
  Worker worker(writer, observer, Pace(agenda.seconds(speed), is_long));
  for (size_t i = 0; i < agenda.sweeps.size(); ++i) {
    const SetSweep& sweep = agenda.sweeps[i];
    worker.run(sweep.planned(), sweep.pending(), speed.seconds(agenda.costs[i]),
               [&](const std::function<void()>& tell, const RecordSink& done) {
                 sweep.run(engine,
                           {.cache_limit_bytes = memory.cache_limit_bytes(), .on_progress = tell},
                           done);
               });
  }
  worker.finish();
}

void ask_servers(const Preparation& preparation, RunWriter& writer, const RunObserver& observer) {
  const std::vector<ServerSweep> sweeps = preparation.server_sweeps(writer.index());
  std::vector<double> costs;
  costs.reserve(sweeps.size());
  for (const ServerSweep& sweep : sweeps)
    costs.push_back(static_cast<double>(sweep.estimate().tokens));
  const double total = std::accumulate(costs.begin(), costs.end(), 0.0);
  if (total == 0) return;
  announce_endpoints(writer.manifest(), observer.notice);
  ServerPool pool(writer.manifest().config);
  Worker worker(writer, observer, Pace(total, /*is_calibrated=*/false));
  for (size_t i = 0; i < sweeps.size(); ++i) {
    if (sweeps[i].pending() == 0) continue;
    worker.run(sweeps[i].planned(), sweeps[i].pending(), costs[i],
               [&](const std::function<void()>& tell, const RecordSink& done) {
                 sweeps[i].run(pool, observer.notice, tell, done);
               });
  }
  worker.finish();
}

RunResult run_on_servers(const RunConfig& config, const RunObserver& observer) {
  std::unique_ptr<FolderLock> lock = claim_folder(config.execution);
  const Preparation preparation(config, observer.notice);
  const fs::path folder =
      config.execution.out ? *config.execution.out : default_folder(preparation.manifest());
  if (!lock) lock = std::make_unique<FolderLock>(folder);
  RunWriter writer(folder, preparation.manifest());
  observer.notice(announcement(writer, folder));
  return write_run(writer, folder, [&] { ask_servers(preparation, writer, observer); });
}

}  // namespace

RunResult run_evaluation(RunConfig config, const RunObserver& observer) {
  config = resolve_config(std::move(config));
  if (!config.endpoints.empty()) return run_on_servers(config, observer);
  OpenRun run = open_run(std::move(config), observer.notice);
  const Preparation& preparation = *run.preparation;
  const fs::path& folder = run.folder;
  RunWriter writer(folder, preparation.manifest(), preparation.outdated_policies());
  const MemoryPlan memory = run.memory();
  const Agenda agenda = make_agenda(preparation, writer.index(), memory);
  observer.notice(announcement(writer, folder));
  std::optional<Engine> engine;
  if (!agenda.sweeps.empty())
    engine.emplace(preparation.model(), run.weights, std::move(run.backend));
  return write_run(writer, folder, [&] {
    if (engine) work_through(agenda, *engine, memory, writer, observer);
  });
}

}  // namespace kvstress
