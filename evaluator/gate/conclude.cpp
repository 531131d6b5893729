#include "evaluator/gate/conclude.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "common/error.h"
#include "evaluator/gate/checks.h"
#include "evaluator/statistics/cap_warning.h"
#include "evaluator/statistics/suites.h"

namespace kvstress {
namespace {

constexpr double kUsualMargin = 0.05;

const MetricDescription& concluded_metric(const TaskDescription& task, const Limits& asked) {
  const MetricDescription* named = task.find_metric(asked.metric.value_or(""));
  return named != nullptr ? *named : task.metrics[0];
}

// A perplexity has no points, so its usual margin is a share of `full`'s.
void set_margin(CellVerdict& verdict, const MetricDescription& metric, const Cell* full,
                std::optional<double> given) {
  verdict.limit = given.value_or(kUsualMargin);
  const CellMetric* score = full == nullptr ? nullptr : full->find_metric(metric.name);
  if (metric.is_bounded()) {
    verdict.margin =
        fmt::format("{:g} point{}", 100 * verdict.limit, verdict.limit == 0.01 ? "" : "s");
  } else if (given || metric.kind == MetricKind::kRatio) {
    verdict.margin = fmt::format("{:g} in {}", verdict.limit, metric.name);
  } else {
    verdict.margin = fmt::format("{:g}% in {}", 100 * kUsualMargin, metric.name);
    if (score != nullptr && std::isfinite(score->score.value)) verdict.limit *= score->score.value;
  }
}

Doubt doubt_about(const Evidence& evidence, const Limits& limits) {
  if (evidence.mismatch() || evidence.distinct().pairs.empty()) return Doubt::kOther;
  if (evidence.why_untested()) return Doubt::kUntested;
  if (!evidence.counts_most()) return Doubt::kOther;
  return evidence.why_no_pass(limits) ? Doubt::kWeakFull : Doubt::kOther;
}

CellVerdict verdict_on(const IndexedRun& run, const Cell& cell, const Limits& asked) {
  const TaskDescription& task = run.report().task(cell.key.task);
  const MetricDescription& metric = concluded_metric(task, asked);
  const Cell* full = run.find_cell(cell.reference_key());
  CellVerdict verdict{.cell = cell.key, .metric = metric.name};
  set_margin(verdict, metric, full, asked.max_drop);
  const Limits limits{.metric = metric.name, .max_drop = verdict.limit};
  judged_metric(task, limits);
  Check check;
  try {
    check = check_against_full(run, cell, limits);
  } catch (const Error& error) {
    verdict.reason = error.what();  // Such as a task with keys that only a later version knows.
    return verdict;
  }
  verdict.reason = check.reason;
  verdict.drop = check.measured;
  if (!check.lost.empty()) verdict.worst_sample = check.lost[0];
  if (check.verdict != Verdict::kUndecided) {
    verdict.standing = check.verdict == Verdict::kPass ? Standing::kSafe : Standing::kLoses;
  } else if (check.lacks_samples && check.samples_to_decide) {
    verdict.standing = Standing::kNeedsSamples;
    // Of the new samples, as many will not count as of these.
    const double more =
        (*check.samples_to_decide - check.n) * static_cast<double>(cell.n) / check.n;
    verdict.more_samples = static_cast<int>(std::clamp(std::ceil(more), 1.0, 1e9));
    // A split has no more to give than its items.
    if (!task.is_probe && task.items && !cell.key.length && cell.n + more > *task.items) {
      verdict.standing = Standing::kUnknown;
      verdict.reason =
          fmt::format("the task's data has only {} items, too few to decide", *task.items);
    }
  } else if (check.lacks_samples) {
    verdict.doubt = Doubt::kTooClose;
  } else {
    verdict.doubt = full == nullptr ? Doubt::kNoFull
                                    : doubt_about(evidence_against_full(run, cell, metric), limits);
  }
  return verdict;
}

void recount_cap_warnings(StoredRun& run, const ReportOptions& options) {
  std::map<std::string, std::vector<std::string>> shown;  // The metrics, by task.
  for (const View& view : views_of(run.report, options))
    add_new(shown[view.task->name], view.metric->name);
  std::map<CellKey, std::vector<const SampleRecord*>> records;
  for (const SampleRecord& record : run.records) records[record.cell].push_back(&record);
  for (Cell& cell : run.report.cells) {
    const auto own = records.find(cell.key);
    if (own == records.end()) continue;
    recount_cap_warning(cell, run.report.task(cell.key.task), own->second, shown[cell.key.task]);
  }
}

// An average is of main metrics, and must not pass for one of those that were asked for.
void drop_unasked_averages(StoredRun& run, const std::vector<std::string>& metrics) {
  if (metrics.empty() || holds(metrics, std::string("all"))) return;
  const auto is_asked = [&](const WeightedTask& task) {
    return holds(metrics, run.report.task(task.name).metrics[0].name);
  };
  std::erase_if(run.conclusions.suites, [&](const SuiteScores& suite) {
    return !std::ranges::all_of(suite.mean.tasks, is_asked);
  });
}

// Returns the manifest, or sets the obstacle.
std::optional<Manifest> judge_cells(StoredRun& run, Limits& asked, const CellFilter& is_chosen) {
  Conclusions& found = run.conclusions;
  std::optional<IndexedRun> indexed;
  try {
    found.obstacle = indexed.emplace(run).disagreement();
  } catch (const Error& error) {
    found.obstacle = error.what();
  }
  if (found.obstacle) return std::nullopt;
  const RunConfig& config = indexed->manifest().config;
  if (!asked.metric) asked.metric = config.metric;
  if (!asked.max_drop && asked.metric == config.metric) asked.max_drop = config.max_drop;
  for (const Cell& stored : run.report.cells) {
    const Cell* fresh = indexed->find_cell(stored.key);
    if (fresh == nullptr || fresh->is_reference() || (is_chosen && !is_chosen(stored.key)))
      continue;
    found.verdicts.push_back(verdict_on(*indexed, *fresh, asked));
    found.verdicts.back().cell = stored.key;
  }
  return indexed->manifest();
}

void keep_chosen(StoredRun& run, const CellFilter& is_chosen) {
  Report& report = run.report;
  const auto is_dropped = [&](const auto& cell) { return !is_chosen(cell.key); };
  std::erase_if(report.not_applicable, is_dropped);
  std::set<CellKey> kept;
  std::set<std::string> tasks;
  for (const InapplicableCell& cell : report.not_applicable) tasks.insert(cell.key.task);
  for (const Cell& cell : report.cells) {
    if (is_dropped(cell)) continue;
    kept.insert({cell.key, cell.reference_key()});
    tasks.insert(cell.key.task);
  }
  run.is_narrowed =
      std::erase_if(report.cells, [&](const Cell& cell) { return !kept.contains(cell.key); }) > 0;
  std::erase_if(report.tasks, [&](const auto& task) { return !tasks.contains(task.name); });
  std::erase_if(run.records, [&](const SampleRecord& line) { return !kept.contains(line.cell); });
}

}  // namespace

void conclude(StoredRun& run, const ReportOptions& options, const CellFilter& is_chosen,
              const std::optional<std::string>& unread) {
  Conclusions& found = run.conclusions = {.is_judged = true};
  Limits asked{.max_drop = options.max_drop};
  if (options.metrics.size() == 1 && options.metrics[0] != "all") asked.metric = options.metrics[0];
  std::optional<Manifest> manifest;
  if (std::ranges::any_of(run.report.warnings, &RunWarning::marks_search)) {
    found.obstacle = "a search chose these samples, and its findings hold its answers";
  } else if (const std::optional<std::string> reason = why_not_whole(run.report)) {
    found.obstacle = "the run " + *reason;
  } else if (unread || run.records.empty()) {
    found.obstacle = unread.value_or("a verdict needs the run's samples.jsonl, which is missing");
  } else {
    manifest = judge_cells(run, asked, is_chosen);
  }
  if (is_chosen) keep_chosen(run, is_chosen);
  recount_cap_warnings(run, options);

  const Scorekeeper keeper(run, !found.obstacle);
  for (const std::vector<const Cell*>& cells : cells_by_set(run.report)) {
    const CellKey& key = cells[0]->key;
    found.tasks.push_back(
        keeper.filled({.tasks = {{key.task}},
                       .length = key.length,
                       .metric = concluded_metric(run.report.task(key.task), asked).name}));
  }
  found.suites = score_suites(run.report, keeper);
  suggest_next(run, manifest ? &*manifest : nullptr, options.program);
  drop_unasked_averages(run, options.metrics);
}

}  // namespace kvstress
