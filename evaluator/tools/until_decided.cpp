#include "evaluator/tools/until_decided.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/lists.h"
#include "evaluator/gate/checks.h"
#include "evaluator/run/kept_records.h"

namespace kvstress {
namespace {

// The intervals allow a look after every sample. Rounds only keep batches of a useful size, and
// their fixed ends make a resumed run stop where an unbroken one does.
constexpr int kFirstRound = 8;
int next_round(int samples) { return samples + std::max(4, samples / 8); }

// So many samples that no pass can rest on show that more of them will not help.
constexpr int kSamplesToGiveUp = 32;

// Why the cell needs no more than these samples, if so.
std::optional<std::string> reason_to_stop(const KeptRecords& records, const TaskDescription& task,
                                          const CellKey& cell, const Limits& limits) {
  Evidence evidence(task, judged_metric(task, limits));
  for (const auto& [sample, record] : records.of(cell))
    evidence.add({record, records.of(cell.full()).at(sample)});
  const Check check = check_drop(cell, evidence, limits);
  if (check.verdict != Verdict::kUndecided)
    return check.verdict == Verdict::kPass ? "passes" : "fails";
  if (std::ssize(records.of(cell)) < kSamplesToGiveUp) return std::nullopt;
  std::optional<std::string> obstacle;
  // Among items of their own lengths, a longer one may yet come.
  const auto is_idle = [](const auto& one) { return idle_cache(one.second).has_value(); };
  if (cell.length && std::ranges::all_of(records.of(cell), is_idle))
    obstacle = evidence.why_untested();
  if (evidence.why_nothing_to_lose(limits, Outlook::kAtBest))
    obstacle = evidence.why_nothing_to_lose(limits);
  return obstacle ? std::optional("cannot pass: " + *obstacle) : std::nullopt;
}

void decide_set(Run& run, KeptRecords& records, const PlannedSet& set, const Limits& limits,
                const Notice& notice) {
  const TaskDescription& task = *find_named(run.manifest().tasks, set.task);
  PlannedSet round{.task = set.task, .length = set.length, .cells = set.cells};
  const auto stops = [&](const CellKey& cell) {
    // One that has more, from an earlier command, is judged when the rounds have caught up.
    if (cell.is_full() || std::ssize(records.of(cell)) > round.samples) return false;
    const std::optional<std::string> reason = reason_to_stop(records, task, cell, limits);
    if (!reason) return false;
    notice(fmt::format("After {} samples, {} {}", round.samples, cell.name(), *reason));
    run.stop_early(cell, round.samples);
    return true;
  };
  for (int samples = kFirstRound; round.samples < set.samples; samples = next_round(samples)) {
    round.samples = std::min(samples, set.samples);
    records.work_through({&round, 1});
    if (std::erase_if(round.cells, stops) > 0 && round.cells.size() == 1)
      return run.stop_early(round.cells[0], round.samples);
  }
  for (const CellKey& cell : round.cells) {
    if (!cell.is_full())
      notice(fmt::format("After all {} samples, {} is undecided", set.samples, cell.name()));
  }
}

}  // namespace

RunResult run_as_configured(RunConfig config, const RunObserver& observer) {
  if (!config.until_decided) return run_evaluation(std::move(config), observer);
  config = resolve_config(std::move(config));
  const Limits limits{.metric = config.metric, .max_drop = config.max_drop};
  const std::unique_ptr<Runner> runner = make_runner(config, observer.notice);
  const auto check_metrics = [&](const Manifest& manifest) {
    for (const TaskDescription& task : manifest.tasks) judged_metric(task, limits);
  };
  Run run(std::move(config), *runner, observer, {.check_plan = check_metrics});
  run.announce();
  KeptRecords records(run);
  return run.record([&] {
    notice_duration(observer.notice, [&] {
      for (const PlannedSet& set : run.manifest().plan)
        decide_set(run, records, set, limits, observer.notice);
    });
  });
}

}  // namespace kvstress
