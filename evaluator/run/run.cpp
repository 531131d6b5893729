#include "evaluator/run/run.h"

#include <chrono>

#include "common/digest.h"
#include "common/error.h"
#include "common/lists.h"
#include "common/progress.h"
#include "common/timing.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRunsFolder = "runs";
// Good enough to weigh one set against another in a run too short to be worth a trial.
constexpr MachineSpeed kTypicalSpeed{.flops_per_second = 2e11, .bytes_per_second = 2e10};
constexpr double kSecondsWorthATrial = 5;
// A batch gives its results only at its end, so a slow run's first sample goes alone.
constexpr double kSecondsOfSlowSample = 2;

std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

// The same command finds the same folder, and no change of input can find one that refuses it.
fs::path default_folder(const Manifest& manifest) {
  const Report report = to_report(manifest);
  Digest digest;
  digest.add(report.config_json).add(report.model_json);
  digest.add(manifest.origins[0].build).add(manifest.origins[0].device);
  digest.add(manifest.origins[0].simd + manifest.origins[0].asked_at + manifest.origins[0].engine);
  for (const TaskDescription& task : manifest.tasks) digest.add(task.data_digest);
  return fs::path(kRunsFolder) /
         (fs::path(manifest.model.name).filename().string() + "-" + digest.finish().substr(0, 8));
}

std::string announcement(const Run& run, const Runner& runner) {
  const Manifest& manifest = run.manifest();
  int64_t cells = 0;
  int64_t samples = 0;
  int64_t missing = 0;
  for (const PlannedSet& set : manifest.plan) {
    cells += std::ssize(set.cells);
    samples += manifest.config.shard.share_of(set.samples);
    missing += run.index().missing_samples(set);
  }
  const bool may_stop = manifest.config.until_decided;
  const std::string size =
      (may_stop ? "up to " : "") + count_of(samples, "sample") + ", " + count_of(cells, "cell");
  if (may_stop && run.index().size() > 0)
    return fmt::format("Resuming {}: {}", run.folder().string(), size);
  if (run.index().size() > 0) {
    return missing == 0
               ? fmt::format("{} already holds this run ({})", run.folder().string(), size)
               : fmt::format("Resuming {}: {}; {} to run", run.folder().string(), size, missing);
  }
  return fmt::format("Running {} on {}: {}", manifest.model.name, runner.description(manifest),
                     size);
}

// In seconds, or where the work is done elsewhere, in tokens.
double amount_of_work(const Cost& cost, const MachineSpeed& speed) {
  return cost.flops > 0 ? speed.seconds(cost) : static_cast<double>(cost.tokens);
}

// Work is counted in estimated seconds, and the clock then corrects the estimate.
class Pace {
 public:
  // Without `is_calibrated`, the estimates only compare one piece of work with another.
  Pace(double total_work, bool is_calibrated)
      : total_(total_work), seconds_per_work_(is_calibrated ? std::optional(1.0) : std::nullopt) {}

  void finish(double work, double elapsed_seconds) {
    done_ += work;
    finished_at_ = elapsed_seconds;
    if (done_ > 0) seconds_per_work_ = elapsed_seconds / done_;
  }

  double fraction() const { return total_ > 0 ? std::min(done_ / total_, 1.0) : 0; }

  // It keeps falling while a batch is under way. Nothing if there is no estimate, or it is overdue.
  std::optional<double> seconds_left(double elapsed_seconds) const {
    if (!seconds_per_work_) return std::nullopt;
    const double left = (total_ - done_) * *seconds_per_work_ - (elapsed_seconds - finished_at_);
    return left > 0 ? std::optional(left) : std::nullopt;
  }

 private:
  double total_;
  std::optional<double> seconds_per_work_;
  double done_ = 0;
  double finished_at_ = 0;
};

// `part` may be a round or a rung of the set.
size_t place_in_plan(const Manifest& manifest, const PlannedSet& part) {
  const auto is_its = [&](const PlannedSet& set) {
    return set.task == part.task && set.length == part.length;
  };
  return std::ranges::find_if(manifest.plan, is_its) - manifest.plan.begin();
}

// Of the cells that have one yet.
std::vector<RunningScore> running_scores(const RecordIndex& index, std::span<const CellKey> cells) {
  std::vector<RunningScore> scores;
  for (const CellKey& cell : cells) {
    if (const std::optional<double> score = index.running_score(cell))
      scores.push_back({cell, *score});
  }
  return scores;
}

}  // namespace

Run::Run(RunConfig config, Runner& runner, const RunObserver& observer, const Options& options)
    : runner_(runner), observer_(observer) {
  // A default folder that holds a run is planned for twice, and nothing is to be told twice.
  std::vector<std::string> told;
  const Notice once = [&](std::string_view text) {
    if (!holds(told, text)) observer.notice(told.emplace_back(text));
  };
  const auto plan = [&] {
    plan_.emplace(config, runner, once);
    options.check_plan(plan_->manifest());
    plan_->open_weights(once);
  };
  std::optional<fs::path>& out = config.execution.out;
  if (!out) {
    require_writable(kRunsFolder);  // Early, so that a failure costs no download.
    plan();
    out = default_folder(plan_->manifest()).concat(options.folder_suffix);
    // That run may have been extended since, so it is checked and planned for like any other.
    if (fs::exists(*out / kReportFile)) plan_.reset();
  }
  folder_ = *out;
  lock_ = std::make_unique<FolderLock>(folder_);
  if (!plan_) plan();
  Manifest manifest = plan_->manifest();
  options.mark(manifest);
  writer_.emplace(folder_, std::move(manifest), plan_->outdated_policies());
}

Run::Agenda Run::schedule(std::span<const PlannedSet> sets) {
  Agenda agenda;
  for (const PlannedSet& set : sets) {
    const PendingSamples pending(plan_->samples_of(set), set, index());
    if (pending.size() == 0) continue;
    const Cost& cost = agenda.emplace_back(pending, pending.cost(runner_)).second;
    if (const auto memory = runner_.memory()) memory->require(cost.least_cache_bytes, set.name());
  }
  return agenda;
}

void Run::announce() const {
  observer_.notice(announcement(*this, runner_));
  const auto is_done = [&](const PlannedSet& set) { return index().missing_samples(set) == 0; };
  if (std::ranges::all_of(manifest().plan, is_done)) return;
  for (const TaskDescription& task : manifest().tasks) {
    for (const std::string& warning : messages_of(task.warnings))
      observer_.notice(task.name + ": " + warning);
  }
}

void Run::start() {
  if (!std::exchange(has_started_, true)) runner_.start(manifest(), observer_.notice);
}

RunResult Run::record(const std::function<void()>& work) {
  try {
    writer_->begin();
    work();
    return {folder_, writer_->finish()};
  } catch (const Error& error) {
    writer_->save_if_possible();
    throw Error("{}{}", error.what(), runner_.how_to_resume(folder_.string(), index().size() > 0));
  } catch (...) {
    writer_->save_if_possible();
    throw;
  }
}

void Run::work_through(const Agenda& agenda, const std::function<void(const SampleRecord&)>& also) {
  if (agenda.empty()) return;
  start();
  Cost total;
  for (const auto& [pending, cost] : agenda) total += cost;
  if (!speed_ && kTypicalSpeed.seconds(total) > kSecondsWorthATrial)
    speed_ = runner_.measure_speed();
  const MachineSpeed speed = speed_.value_or(kTypicalSpeed);
  Pace pace(amount_of_work(total, speed), speed_.has_value());
  const auto begun = std::chrono::steady_clock::now();

  for (const auto& item : agenda) {
    const PendingSamples& pending = item.first;
    const PlannedSet& set = pending.planned();
    RunProgress progress{.set = set.name(),
                         .samples = index().shard().share_of(set.samples),
                         .scores = running_scores(index(), set.cells),
                         .run = this,
                         .set_in_plan = place_in_plan(manifest(), set)};
    if (!set.only.empty()) {
      progress.set += fmt::format(", from sample {}", set.only[0]);
      progress.samples = static_cast<int>(set.only.size());
    }
    progress.samples_done = progress.samples - pending.size();
    // Not between the samples of a finished batch: a stop there would throw the others away.
    const auto tell = [&] {
      progress.fraction = pace.fraction();
      progress.seconds_left = pace.seconds_left(seconds_since(begun));
      observer_.progress(progress);
    };
    const auto journal = [&](std::span<Answer> answers) {
      std::vector<SampleRecord> records;
      for (Answer& answer : answers) records.push_back(std::move(answer.record));
      writer_->append(records);
      if (also) std::ranges::for_each(records, also);
      ++progress.samples_done;
      progress.scores = running_scores(index(), set.cells);
      pace.finish(amount_of_work(item.second, speed) / pending.size(), seconds_since(begun));
    };
    tell();
    // By the typical speed, since the bits of a borrowed model depend on its batches.
    const bool is_slow = kTypicalSpeed.seconds(item.second) > kSecondsOfSlowSample * pending.size();
    const bool is_first = !std::exchange(has_worked_, true);
    pending.answer(runner_, journal, tell, /*first_alone=*/is_first && is_slow);
    tell();
  }
}

void notice_duration(const Notice& notice, const std::function<void()>& work) {
  const auto begun = std::chrono::steady_clock::now();
  work();
  notice("Finished in " + format_duration(seconds_since(begun)));
}

RunResult run_evaluation(RunConfig config, const RunObserver& observer) {
  config = resolve_config(std::move(config));
  return run_evaluation(config, *make_runner(config, observer.notice), observer);
}

RunResult run_evaluation(RunConfig config, Runner& runner, const RunObserver& observer) {
  Run run(std::move(config), runner, observer, {});
  const Run::Agenda agenda = run.schedule(run.manifest().plan);
  run.announce();
  if (agenda.empty()) return run.record([] {});

  run.start();
  return run.record([&] { notice_duration(observer.notice, [&] { run.work_through(agenda); }); });
}

RunEstimate estimate_evaluation(RunConfig config, const Notice& notice) {
  config = resolve_config(std::move(config));
  const std::unique_ptr<Runner> runner = make_runner(config, notice);
  Plan plan(config, *runner, notice);
  plan.open_weights(notice, Download::kBarred);
  const Manifest& manifest = plan.manifest();
  RecordIndex done(manifest);
  if (const auto& out = config.execution.out) {
    done.add_journal(*out / kSamplesFile, plan.outdated_policies());
  }

  RunEstimate estimate{to_report(manifest), {}, runner->memory(), runner->measure_speed()};
  if (estimate.memory) {
    std::vector<ShownSetting>& settings = estimate.report.settings;
    if (manifest.config.kv.empty()) settings.push_back({"kv", "f32 (presumed)"});
    settings.push_back({"threads", std::to_string(manifest.threads)});
  }
  for (const PlannedSet& set : manifest.plan) {
    const PendingSamples pending(plan.samples_of(set), set, done);
    estimate.sets.push_back({set, pending.size(), pending.cost(*runner)});
  }
  return estimate;
}

}  // namespace kvstress
