#include "evaluator/tools/explain/explain.h"

#include "common/error.h"
#include "common/lists.h"
#include "evaluator/plan/changes.h"
#include "evaluator/run/planning.h"
#include "evaluator/runners/engine/metadata.h"
#include "evaluator/tools/explain/replay.h"
#include "records/run_files.h"
#include "reports/failed_samples.h"

namespace kvstress {
namespace {

[[noreturn]] void refuse_without_needle(const StoredRun& run, const SampleRecord& record) {
  throw Error(
      "{}: {} has no needle, so there is none to follow through the cache. `explain` takes probes "
      "that hide an answer in their context, such as uuid, passkey or RULER's niah tasks",
      run.name, record.cell.task);
}

void require_replayable(const StoredRun& run, const Manifest& manifest,
                        const SampleRecord& record) {
  if (!run.report.task(record.cell.task).is_probe) refuse_without_needle(run, record);
  if (record.evicted && !manifest.is_only_predictions()) return;
  throw Error(
      "{}: the replies of {} came from a server or a file of predictions, whose cache cannot be "
      "replayed; explain a run that kvstress computed itself",
      run.name, record.cell.name());
}

// The run's settings, for this one cell and its `full`.
RunConfig config_of_replay(const Manifest& manifest, const SampleRecord& record,
                           const ExplainRequest& request) {
  const CellKey& cell = record.cell;
  Grid grid{.tasks = {cell.task}, .policies = {cell.policy}, .samples = record.sample + 1};
  if (cell.length) grid.lengths = {*cell.length};
  if (cell.budget) grid.budgets = {*cell.budget};
  if (cell.regime) grid.regimes = {*cell.regime};

  RunConfig config = manifest.config;
  config.grids = {grid};
  config.given.clear();
  config.endpoints.clear();
  config.shard = {};
  config.model = request.model.value_or(config.model);
  config.filler = request.filler.value_or(config.filler);
  if (request.data_dir) config.data_dir = request.data_dir;
  Execution& execution = config.execution = request.execution;
  execution.out.reset();
  const Origin& origin = manifest.origins[0];
  Device::Kind& device = execution.device.kind;
  if (origin.device == "cpu" && device == Device::kAuto) device = Device::kCpu;
  if (device == Device::kCpu && execution.simd.empty() &&
      (origin.simd == kTorchSimd || holds(simd_targets(), origin.simd)))
    execution.simd = origin.simd;
  take_engine_of(origin, execution);
  return config;
}

void refuse_changes(const StoredRun& run, const Changes& changes) {
  if (changes.empty()) return;
  throw Error(
      "{} cannot be replayed, because its inputs have changed. There is now:{}\nIf the old ones "
      "have only moved, name them with --model, --filler or --data-dir",
      run.name, list_changes(changes));
}

// A missing model or file is the likeliest change of all, and its own message does not say whose.
Plan plan_replay(const StoredRun& run, const RunConfig& config, Runner& runner,
                 const Notice& notice) {
  try {
    return {resolve_config(config), runner, notice};
  } catch (const Error& error) {
    throw Error(
        "{} cannot be replayed: {}\nIf its inputs have moved, name them with --model, --filler or "
        "--data-dir",
        run.name, error.what());
  }
}

std::vector<std::string> replay_differences(const StoredRun& run, const SampleRecord& record,
                                            const Replay& replay, int repeat) {
  const auto differences = [&](const SampleRecord& stored, const SampleRecord& replayed) {
    if (repeat >= std::ssize(stored.repeats)) return record_differences(stored, replayed);
    const bool is_same = stored.repeats[repeat] == replayed.replies()[0];
    return std::vector<std::string>(is_same ? 0 : 1, "repeats");
  };
  std::vector<std::string> names = differences(record, replay.of_cell);
  const SampleRecord* full = find_record(run, record.cell.full(), record.sample);
  if (full == nullptr || full == &record || !full->evicted) return names;
  for (const std::string& name : differences(*full, replay.of_full))
    names.push_back("full's " + name);
  return names;
}

[[noreturn]] void refuse_other_bits(const StoredRun& run, const SampleRecord& record,
                                    const Changes& differences, const Changes& origins) {
  throw Error(
      "{}: the replay of {}, sample {}, differs from the stored record in:{}\n{}\nAdd "
      "--allow-mixed to explain the replay all the same",
      run.name, record.cell.name(), record.sample, list_changes(differences),
      origins.empty()
          ? "The build and the device are the run's own. Has the record been edited, or does the "
            "policy or the GPU not repeat itself?"
          : "It was not computed as the run was:" + list_changes(origins));
}

}  // namespace

std::string ExplainResult::name() const {
  CellKey cell = explanation.cell;
  cell.labels = {};
  return fmt::format("explain {} {}{}", explanation.sample, cell.name(),
                     explanation.turns > 1 ? fmt::format(" turn {}", explanation.turn) : "");
}

ExplainResult explain_sample(const ExplainRequest& request, const Notice& notice) {
  const StoredRun run = read_run(request.run, WithRecords::kYes);
  const Manifest stored = read_manifest(run.name).value();
  const SampleRecord& record = choose_record(run, request.choice, notice);
  require_replayable(run, stored, record);

  RunConfig config = config_of_replay(stored, record, request);
  const int repeat = telling_repeat(record, find_record(run, record.cell.full(), record.sample),
                                    run.report.task(record.cell.task).metrics[0].name);
  config.sampling.only_repeat = repeat;
  EngineRunner runner(config, notice);
  Plan plan = plan_replay(run, config, runner, notice);
  refuse_changes(run, changed_inputs(stored, plan.manifest()));
  if (!rewritten_policies(stored, plan.manifest()).empty()) {
    throw Error("{} cannot be replayed, because the code of {} has changed; run it again first",
                run.name, record.cell.policy);
  }
  const PlannedSet& planned = plan.manifest().plan.at(0);
  const TaskSet& set = plan.samples_of(planned);
  if (planned.cells.back() != record.cell)
    throw Error("{}: {} is no cell that this version would run", run.name, record.cell.name());
  const Sample sample = set.samples->sample(record.sample);
  if (sample.prompt_digest() != record.prompt_sha256)
    refuse_changes(run, {fmt::format("another prompt for sample {}", record.sample)});
  if (asked_needles(sample).empty()) refuse_without_needle(run, record);
  check_turn(sample, request.turn);

  plan.open_weights(notice);
  refuse_changes(run, changed_inputs(stored, plan.manifest()));
  notice(fmt::format("Replaying sample {} of {}", record.sample, record.cell.name()));
  runner.start(plan.manifest(), notice);
  Replay replay =
      replay_sample(runner, plan.manifest(), set, record.cell, record.sample, request.turn);

  Explanation& explanation = replay.explanation;
  explanation.replay_differences = replay_differences(run, record, replay, repeat);
  if (!explanation.replay_differences.empty() && !config.execution.allow_mixed) {
    refuse_other_bits(run, record, explanation.replay_differences,
                      changed_origins(stored, plan.manifest()));
  }
  explanation.model_name = run.report.model_name;
  explanation.warnings = messages_of(plan.manifest().warnings);
  add_all_new(explanation.warnings, messages_of(plan.manifest().tasks[0].warnings));
  add_all_new(explanation.warnings, replay.of_cell.warnings);
  if (!record.repeats.empty()) {
    explanation.warnings.push_back(fmt::format("this is repeat {} of {}, the one that lost most",
                                               repeat + 1, record.repeats.size()));
  }
  if (replay.of_cell.protection_fills_budget) {
    explanation.warnings.emplace_back(
        "the policy's sinks and recent entries fill this budget, so no score was used");
  }
  return {run.name, std::move(explanation)};
}

}  // namespace kvstress
