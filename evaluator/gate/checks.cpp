#include "evaluator/gate/checks.h"

#include <algorithm>
#include <cmath>

#include "common/error.h"
#include "common/text.h"
#include "evaluator/statistics/summarise.h"

namespace kvstress {
namespace {

constexpr double kMinProbeReference = 0.5;
// A mean of fractions that equals its limit on paper may miss it by a rounding error.
constexpr double kRoundingSlack = 1e-12;

Verdict at_most(const Interval& measured, double limit, const Limits& limits) {
  if (limits.observed.value_or(false)) {
    return measured.value <= limit + kRoundingSlack ? Verdict::kPass : Verdict::kFail;
  }
  if (measured.high <= limit) return Verdict::kPass;
  return measured.low > limit ? Verdict::kFail : Verdict::kUndecided;
}

// "the drop in acc is 0.2800 [0.1167, 0.4331] (n = 50), above the limit of 0.05"
std::string describe(const Check& check, std::string_view subject, const Limits& limits) {
  const bool is_floor = check.limit_name == "floor";
  const char* relation = check.verdict == Verdict::kPass   ? (is_floor ? "not below" : "within")
                         : check.verdict == Verdict::kFail ? (is_floor ? "below" : "above")
                                                           : "which may lie on either side of";
  return fmt::format("{} is {:.4f} [{:.4f}, {:.4f}] (n = {}), {} the {} of {:g}{}", subject,
                     check.measured->value, check.measured->low, check.measured->high, check.n,
                     relation, is_floor ? "floor" : "limit", check.limit,
                     limits.observed.value_or(false) ? " as observed" : "");
}

Check settled(Check check, Verdict verdict, std::string reason) {
  check.verdict = verdict;
  check.reason = std::move(reason);
  check.lacks_samples = false;
  check.samples_to_decide.reset();
  return check;
}

// An obstacle takes away a pass. It does not excuse a failure that the samples have shown.
Check obstructed(Check check, const std::optional<std::string>& obstacle) {
  if (!obstacle || check.verdict == Verdict::kFail) return check;
  return settled(std::move(check), Verdict::kUndecided, *obstacle);
}

std::optional<std::string> idle_compression(const Cell& cell) {
  const auto is_idle_type = [](const CellWarning& w) { return w.code == "nothing-quantised"; };
  if (std::any_of(cell.warnings.begin(), cell.warnings.end(), is_idle_type)) {
    return "its number type never took effect, so compression was not tested";
  }
  if (!cell.key.budget || cell.evicted != 0.0) return std::nullopt;
  return "its budget never took effect: nothing was evicted, so compression was not tested";
}

Check score_check(const IndexedRun& run, const Cell& cell, const Limits& limits,
                  const char* limit_name, double limit) {
  const TaskDescription& task = run.report().task(cell.key.task);
  Check check{.cell = cell.key, .limit_name = limit_name, .limit = limit};
  check.metric = limits.metric.value_or(task.metrics[0].name);
  const MetricDescription* metric = task.find_metric(check.metric);
  const bool is_out_of_range = check.limit_name == "floor" ? limit > 1 : limit >= 1;
  if (metric != nullptr && metric->is_bounded() && is_out_of_range) {
    throw Error("{} is {:g} for {}, but {} lies in 0..1; write 0.05 for 5%", limit_name, limit,
                cell.key.name(), check.metric);
  }
  return check;
}

std::string advice(const Check& check, const MetricDescription& metric) {
  std::string text =
      check.samples_to_decide
          ? fmt::format("; about {} samples like these would decide", *check.samples_to_decide)
          : "; no practical number of samples like these would decide";
  if (!metric.is_bounded()) return text;
  if (check.limit == 0) return text + ", since no interval shows a drop of 0: try --observed";
  const double fewest = fewest_samples_to_pass(check.limit);
  if (check.n >= fewest || (check.lost.empty() && check.gained.empty())) return text;
  return text + fmt::format(", and with no sample flipped a pass takes {:.0f}", fewest);
}

void measure_drop(Check& check, const MetricDescription& metric, const Pairing& pairing,
                  const Limits& limits) {
  for (size_t i = 0; i < pairing.pairs.size(); ++i) {
    const Change change = change_of(metric, pairing.pairs[i]);
    if (change == Change::kLost) check.lost.push_back(pairing.samples[i]);
    if (change == Change::kGained) check.gained.push_back(pairing.samples[i]);
  }
  const PairedDifference paired = compare(metric, pairing.pairs);
  check.n = paired.n;
  check.measured = drop_of(metric, paired.difference);
  check.verdict = at_most(*check.measured, check.limit, limits);
  check.reason = describe(
      check, (metric.higher_is_better ? "the drop in " : "the rise in ") + metric.name, limits);
  if (check.verdict != Verdict::kUndecided) return;
  check.lacks_samples = true;
  check.samples_to_decide = samples_to_decide(metric, pairing.pairs,
                                              metric.higher_is_better ? -check.limit : check.limit);
  check.reason += advice(check, metric);
}

bool is_accuracy(const MetricDescription& metric) {
  return metric.is_bounded() && metric.higher_is_better;
}

// Why no cell could break the limit against a reference with this score, if that is so.
std::optional<std::string> lack_of_room(const MetricDescription& metric, double score,
                                        double max_drop, std::string_view reference_name) {
  if (!metric.is_bounded() ||
      (metric.higher_is_better ? score : 1 - score) > max_drop + kRoundingSlack) {
    return std::nullopt;
  }
  return fmt::format("{} has {} {:.4f}, which leaves no room to get worse by more than {:g}",
                     reference_name, metric.name, score, max_drop);
}

std::optional<std::string> weak_score(const TaskDescription& task, const MetricDescription& metric,
                                      double score, const Limits& limits) {
  const double least = limits.min_reference.value_or(task.is_probe ? kMinProbeReference : 0);
  if (!is_accuracy(metric) || score + kRoundingSlack >= least) return std::nullopt;
  return fmt::format(
      "`full` has {} {:.4f}, below the least reference of {:g}: it is too weak to "
      "show what compression loses",
      metric.name, score, least);
}

std::optional<std::string> weak_full(const IndexedRun& run, const CellKey& key,
                                     const MetricDescription& gated, const Limits& limits) {
  const TaskDescription& task = run.report().task(key.task);
  const MetricDescription& metric = is_accuracy(gated) ? gated : task.metrics[0];
  const Cell* full = run.find_cell(key.full());
  const CellMetric* score = full == nullptr ? nullptr : full->find_metric(metric.name);
  return score == nullptr ? std::nullopt : weak_score(task, metric, score->score.value, limits);
}

Check check_level(Check check, const Cell& cell, const Limits& limits) {
  const CellMetric* metric = cell.find_metric(check.metric);
  if (metric == nullptr) return obstructed(check, "the cell has no metric " + check.metric);
  check.n = metric->n;
  check.measured = metric->score;
  check.verdict = check.limit_name == "floor"
                      ? at_most(negated(metric->score), -check.limit, limits)
                      : at_most(metric->score, check.limit, limits);
  check.lacks_samples = check.verdict == Verdict::kUndecided;
  check.reason = describe(check, check.metric, limits);
  return obstructed(check, idle_compression(cell));
}

Check check_memory(const Cell& cell, const char* limit_name, double limit,
                   std::optional<double> value, std::string_view subject,
                   std::string (*show)(double)) {
  Check check{.cell = cell.key, .limit_name = limit_name, .limit = limit, .n = cell.n};
  if (!value) return obstructed(check, fmt::format("{} is not known", subject));
  check.measured = {*value, *value, *value};
  const bool is_within = *value <= limit;
  const Check judged = settled(check, is_within ? Verdict::kPass : Verdict::kFail,
                               fmt::format("{} is {}, {} the limit of {}", subject, show(*value),
                                           is_within ? "within" : "above", show(limit)));
  return obstructed(judged, idle_compression(cell));
}

}  // namespace

Pairing pair_samples(const IndexedRun::Samples& own, const IndexedRun::Samples& reference,
                     const MetricDescription& metric) {
  Pairing pairing;
  for (const auto& [sample, record] : own) {
    const auto twin = reference.find(sample);
    if (twin == reference.end()) continue;
    if (record->prompt_sha256.empty() || record->prompt_sha256 != twin->second->prompt_sha256) {
      return {.obstacle = fmt::format(
                  "sample {} has another prompt in the reference: the seed, data, wording or "
                  "tokenizer differs",
                  sample)};
    }
    if (record->expected != twin->second->expected) {
      return {.obstacle =
                  fmt::format("sample {} has another right answer in the reference", sample)};
    }
    const RecordScore* score = record->find_score(metric.name);
    const RecordScore* other = twin->second->find_score(metric.name);
    if (score == nullptr && other == nullptr) continue;
    if (score == nullptr || other == nullptr) {
      return {.obstacle = fmt::format("{} lacks {} for sample {}",
                                      score == nullptr ? "the cell" : "the reference", metric.name,
                                      sample)};
    }
    pairing.samples.push_back(sample);
    pairing.pairs.push_back({{score->value, score->weight}, {other->value, other->weight}});
  }
  return pairing;
}

std::vector<WeightedValue> reference_scores(std::span<const ScorePair> pairs) {
  std::vector<WeightedValue> scores;
  scores.reserve(pairs.size());
  for (const ScorePair& pair : pairs) scores.push_back(pair.reference);
  return scores;
}

std::optional<std::string> why_full_shows_nothing(const TaskDescription& task,
                                                  const MetricDescription& metric, double score,
                                                  const Limits& limits) {
  if (auto no_room = lack_of_room(metric, score, *limits.max_drop, "`full`")) return no_room;
  return weak_score(task, metric, score, limits);
}

IndexedRun::IndexedRun(const StoredRun& run) : report_(run.report) {
  try {
    report_.cells = summarise(report_.tasks, run.records);
  } catch (const Error& error) {
    throw Error("{}: {}", run.name, error.what());
  }
  for (const SampleRecord& record : run.records) samples_[record.cell][record.sample] = &record;
  for (size_t i = 0; i < report_.cells.size(); ++i) cell_indices_[report_.cells[i].key] = i;
}

const Cell* IndexedRun::find_cell(const CellKey& key) const {
  const auto found = cell_indices_.find(key);
  return found == cell_indices_.end() ? nullptr : &report_.cells[found->second];
}

Check check_drop(const IndexedRun& run, const Cell& cell, const IndexedRun* baseline,
                 const Limits& limits) {
  Check check = score_check(run, cell, limits, "max_drop", *limits.max_drop);
  const IndexedRun& other = baseline == nullptr ? run : *baseline;
  const Cell* reference = other.find_cell(baseline == nullptr ? cell.key.full() : cell.key);
  if (reference == nullptr) {
    if (baseline == nullptr) return obstructed(check, "there is no `full` cell to compare it with");
    return settled(check, Verdict::kSkipped, "the baseline does not have this cell");
  }
  const MetricDescription* metric = run.report().task(cell.key.task).find_metric(check.metric);
  if (metric == nullptr) return obstructed(check, "its task has no metric " + check.metric);
  const MetricDescription* theirs = other.report().task(cell.key.task).find_metric(check.metric);
  if (theirs == nullptr || *theirs != *metric) {
    return obstructed(check, "the baseline has no such metric as " + check.metric);
  }
  const Pairing pairing = pair_samples(run.samples(cell), other.samples(*reference), *metric);
  if (pairing.obstacle) return obstructed(check, pairing.obstacle);
  if (pairing.pairs.empty()) {
    return obstructed(
        check, fmt::format("no sample has {} in both the cell and its reference", metric->name));
  }

  measure_drop(check, *metric, pairing, limits);
  if (cell.n != reference->n) {
    check.reason += fmt::format("; only shared samples count: the cell has {} and its reference {}",
                                cell.n, reference->n);
  }
  if (const auto idle = idle_compression(cell)) return obstructed(check, idle);
  if (const auto no_room =
          lack_of_room(*metric, weighted_mean(reference_scores(pairing.pairs)), check.limit,
                       baseline == nullptr ? "`full`" : "the baseline")) {
    return settled(check, baseline == nullptr ? Verdict::kUndecided : Verdict::kUninformative,
                   *no_room);
  }
  return obstructed(check, weak_full(other, cell.key, *metric, limits));
}

std::vector<Check> check_absolute_limits(const IndexedRun& run, const Cell& cell,
                                         const Limits& limits) {
  std::vector<Check> checks;
  const auto level = [&](const char* name, std::optional<double> limit) {
    if (!limit) return;
    checks.push_back(check_level(score_check(run, cell, limits, name, *limit), cell, limits));
  };
  level("floor", limits.floor);
  level("ceiling", limits.ceiling);

  std::optional<double> peak;
  std::optional<double> mean;
  if (cell.cache) {
    peak = cell.cache->use.peak_bytes + cell.cache->use.policy_bytes;
    mean = cell.cache->use.mean_bytes + cell.cache->use.mean_policy_bytes;
  }
  const auto memory = [&](const char* name, std::optional<double> limit, auto... rest) {
    if (limit) checks.push_back(check_memory(cell, name, *limit, rest...));
  };
  memory("max_peak_bytes", limits.max_peak_bytes, peak, "peak memory", format_bytes);
  memory("max_mean_bytes", limits.max_mean_bytes, mean, "mean memory", format_bytes);
  memory("max_memory_ratio", limits.max_memory_ratio,
         cell.cache ? cell.cache->ratio_to_full : std::nullopt, "memory relative to `full`",
         [](double ratio) { return fmt::format("{:.4g}x", ratio); });
  return checks;
}

}  // namespace kvstress
