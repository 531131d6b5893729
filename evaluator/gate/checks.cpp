#include "evaluator/gate/checks.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

using Obstacle = std::optional<std::string>;

constexpr double kFlippedShare = 0.02;

bool is_observed(const Limits& limits) { return limits.observed.value_or(false); }

// `slack` is what rounding may add to an observed value.
Verdict at_most(const Interval& measured, double limit, const Limits& limits, double slack = 0) {
  if (is_observed(limits)) {
    return measured.value <= limit + slack + kRoundingSlack ? Verdict::kPass : Verdict::kFail;
  }
  if (measured.high <= limit) return Verdict::kPass;
  return measured.low > limit ? Verdict::kFail : Verdict::kUndecided;
}

// With four decimals, the divergence of a mild quantiser would show as 0.
std::string shown(double value) {
  return fmt::format("{:.{}f}", value, value != 0 && std::abs(value) < 1e-3 ? 6 : 4);
}

// "the drop in acc is 0.2800 [0.1167, 0.4331] (n = 50), above the limit of 0.05"
std::string describe(const Check& check, std::string_view subject, const Limits& limits) {
  const bool is_floor = check.limit_name == "floor";
  const char* relation = check.verdict == Verdict::kPass   ? (is_floor ? "not below" : "within")
                         : check.verdict == Verdict::kFail ? (is_floor ? "below" : "above")
                                                           : "which may lie on either side of";
  return fmt::format("{} is {} [{}, {}] (n = {}), {} the {} of {:g}{}", subject,
                     shown(check.measured->value), shown(check.measured->low),
                     shown(check.measured->high), check.n, relation, is_floor ? "floor" : "limit",
                     check.limit, is_observed(limits) ? " as observed" : "");
}

Check settled(Check check, Verdict verdict, std::string reason) {
  check.verdict = verdict;
  check.reason = std::move(reason);
  check.lacks_samples = false;
  check.samples_to_decide.reset();
  return check;
}

// An obstacle takes away a pass. It does not excuse a failure that the samples have shown.
Check obstructed(Check check, const Obstacle& obstacle) {
  if (!obstacle || check.verdict == Verdict::kFail) return check;
  return settled(std::move(check), Verdict::kUndecided, *obstacle);
}

Obstacle first_of(std::initializer_list<Obstacle> obstacles) {
  const auto* found = std::find_if(obstacles.begin(), obstacles.end(),
                                   [](const Obstacle& one) { return one.has_value(); });
  return found == obstacles.end() ? std::nullopt : *found;
}

// Every limit on a score goes through here. `measure` gives the verdict of a set of samples, and a
// pass then stands only if the evidence bears it.
template <typename Measure>
Check judged(const Check& blank, const Evidence& evidence, const Limits& limits, Measure measure) {
  if (evidence.mismatch() || evidence.distinct().pairs.empty()) {
    return obstructed(blank, first_of({evidence.mismatch(), evidence.why_untested()}));
  }
  std::optional<Check> gravest;
  for (const PairedSamples* samples : evidence.sets_to_judge()) {
    Check check = blank;
    check.n = static_cast<int>(samples->pairs.size());
    measure(check, *samples);
    if (!gravest || check.verdict < gravest->verdict) gravest = std::move(check);
  }
  Check check = std::move(*gravest);
  const Obstacle uncounted = evidence.uncounted();
  if (uncounted && check.n == std::ssize(evidence.counted().pairs)) {
    check.reason += "; " + *uncounted;
  }
  if (const Obstacle untested = evidence.why_untested()) return obstructed(check, untested);
  // Only an interval allows for how few are left, and a lack of them is then no bad luck.
  const bool is_shown = check.verdict == Verdict::kPass && !is_observed(limits);
  return is_shown || evidence.counts_most() ? check : obstructed(check, uncounted);
}

std::string advice(const Check& check, const MetricDescription& metric) {
  std::string text =
      check.samples_to_decide
          ? fmt::format("; about {} samples like these would decide", *check.samples_to_decide)
          : "; no practical number of samples like these would decide";
  if (check.limit == 0) return text + ", since no interval shows a drop of 0: try --observed";
  const double fewest = fewest_samples_to_pass(metric, check.limit);
  if (check.n >= fewest || !metric.is_bounded() || (check.lost.empty() && check.gained.empty())) {
    return text;
  }
  return text + fmt::format(", and with no sample flipped a pass takes {:.0f}", fewest);
}

// What rounding alone may do to a cell between two runs.
struct Rounding {
  double share = 0;       // Of the value of a mean over tokens.
  bool may_flip = false;  // It may have settled a close call between two replies the other way.

  double slack(const MetricDescription& metric, const PairedSamples& samples) const {
    if (share == 0) return 0;
    return share * std::abs(estimate(metric.kind, samples.reference_scores()).value);
  }
};

Check judge_drop(const CellKey& cell, const Evidence& evidence, const Limits& limits,
                 Rounding rounding = {}) {
  const MetricDescription& metric = evidence.metric();
  const Check blank{
      .cell = cell, .limit_name = "max_drop", .limit = *limits.max_drop, .metric = metric.name};
  const auto measure = [&](Check& check, const PairedSamples& samples) {
    for (size_t i = 0; i < samples.pairs.size(); ++i) {
      const Change change = change_of(metric, samples.pairs[i]);
      if (change == Change::kLost) check.lost.push_back(samples.samples[i]);
      if (change == Change::kGained) check.gained.push_back(samples.samples[i]);
    }
    check.measured = cautious_drop(metric, samples.pairs);
    check.verdict = at_most(*check.measured, check.limit, limits, rounding.slack(metric, samples));
    check.reason = describe(
        check, (metric.higher_is_better ? "the drop in " : "the rise in ") + metric.name, limits);
    if (check.verdict == Verdict::kPass && check.measured->value > check.limit + kRoundingSlack) {
      check.reason += ", rounding aside";
    }
    const double most_flips = std::max(kFlippedShare, 1.0 / check.n) + kRoundingSlack;
    if (check.verdict == Verdict::kFail && rounding.may_flip &&
        check.measured->low <= check.limit && check.measured->value <= check.limit + most_flips) {
      check.verdict = Verdict::kUndecided;
      check.lacks_samples = true;
      check.reason += ", but another kind of processor made the baseline, and rounding can do that";
      return;
    }
    if (check.verdict != Verdict::kUndecided) return;
    check.lacks_samples = true;
    check.samples_to_decide = samples_to_decide(metric, samples.pairs, check.limit);
    check.reason += advice(check, metric);
  };
  Check check = judged(blank, evidence, limits, measure);
  if (check.verdict != Verdict::kPass && !check.lacks_samples) return check;
  return obstructed(check, evidence.why_nothing_to_lose(limits));
}

const SampleRecord* find_record(const IndexedRun::Samples& samples, int sample) {
  const auto found = samples.find(sample);
  return found == samples.end() ? nullptr : found->second;
}

// A cell of a run, with its uncompressed counterpart.
struct Side {
  const IndexedRun::Samples& samples;
  const IndexedRun::Samples& full;

  Side(const IndexedRun& run, const Cell& cell)
      : samples(run.samples(cell.key)), full(run.samples(cell.reference_key())) {}
  Side(const IndexedRun::Samples& own, const IndexedRun::Samples& uncompressed)
      : samples(own), full(uncompressed) {}
};

Evidence gather(Evidence evidence, const Side& own, const Side& reference) {
  for (const auto& [sample, record] : own.samples) {
    if (const SampleRecord* other = find_record(reference.samples, sample)) {
      evidence.add(
          {*record, *other, find_record(own.full, sample), find_record(reference.full, sample)});
    }
  }
  return evidence;
}

// By a graded metric nearly every sample loses something, so it is their order that tells.
void rank_losses(Check& check, const Evidence& evidence, const IndexedRun::Samples& records) {
  constexpr size_t kWorstSamples = 3;
  if (!evidence.metric().is_graded) return;
  const PairedSamples& all = evidence.distinct();
  std::map<int, double> drops;
  for (size_t i = 0; i < all.samples.size(); ++i)
    drops[all.samples[i]] = observed_drop(evidence.metric(), {&all.pairs[i], 1});
  std::ranges::stable_sort(check.lost, std::greater(), [&](int sample) { return drops[sample]; });
  for (const int sample : std::span(check.lost).first(std::min(kWorstSamples, check.lost.size()))) {
    const SampleRecord& record = *records.at(sample);
    check.worst.push_back({sample, record.item, drops[sample], record.parting});
  }
}

Obstacle missing_samples(const IndexedRun::Samples& from, std::string_view from_name,
                         const IndexedRun::Samples& of, std::string_view of_name) {
  const auto missing =
      std::ranges::count_if(of, [&](const auto& one) { return !from.contains(one.first); });
  if (missing == 0) return std::nullopt;
  return fmt::format("{} lacks {} of the {} samples of {}", from_name, missing, of.size(), of_name);
}

// The metric that a limit is on. Null if the cell's task has no such metric.
const MetricDescription* limited_metric(const TaskDescription& task, const Cell& cell,
                                        const Limits& limits, Check& check) {
  check.metric = limits.metric.value_or(task.metrics[0].name);
  const MetricDescription* metric = task.find_metric(check.metric);
  const bool is_out_of_range = check.limit_name == "floor" ? check.limit > 1 : check.limit >= 1;
  if (metric != nullptr && metric->is_bounded() && is_out_of_range) {
    throw Error("{} is {:g} for {}, but {} lies in 0..1; write 0.05 for 5%", check.limit_name,
                check.limit, cell.key.name(), check.metric);
  }
  if (metric == nullptr) check.reason = "its task has no metric " + check.metric;
  return metric;
}

// A quantiser or an eviction magnifies a last bit. The shares are about twice what AVX2 and SSE4
// differ by on 2,048 tokens.
Rounding rounding_between(const IndexedRun& run, const IndexedRun& baseline,
                          const MetricDescription& metric, const SampleRecord& any) {
  const auto processor = [](const IndexedRun& of) {
    const Origin& origin = of.manifest().origins.at(0);
    return std::tie(origin.device, origin.simd);
  };
  const auto is_repeatable = [](const IndexedRun& of) {
    return !of.report().mixed && of.manifest().origins.at(0).engine.empty();
  };
  const bool is_same =
      is_repeatable(run) && is_repeatable(baseline) && processor(run) == processor(baseline);
  const bool is_over_tokens =
      !metric.is_bounded() || (!any.output && any.find_score(metric.name)->weight > 1);
  if (!is_over_tokens) return {.may_flip = !is_same && any.evicted};
  if (is_same) return {.share = 1e-5};
  return {.share = metric.is_bounded() ? 0.025 : metric.kind == MetricKind::kRatio ? 0.05 : 0.005};
}

// Each run's cells follow the replies of its own `full`. If those have changed, the figures are of
// other texts, and would hide even a `full` that has broken. Rounding changes a few.
Obstacle why_other_replies(const Side& own, const Side& reference) {
  constexpr double kMostChanged = 0.1;
  int pairs = 0;
  int changed = 0;
  for (const auto& [sample, record] : own.full) {
    const SampleRecord* other = find_record(reference.full, sample);
    pairs += other != nullptr;
    changed += other != nullptr && other->output != record->output;
  }
  if (changed <= kMostChanged * pairs) return std::nullopt;
  return fmt::format(
      "`full` replies otherwise than in the baseline on {} of {} samples, and the metric follows "
      "its replies; find out why, and refresh the baseline",
      changed, pairs);
}

// What a pull request has changed, where that needs a look.
void add_before_and_after(Check& check, const Evidence& evidence, Rounding rounding) {
  if (!check.measured) return;
  // A cell that had nothing to lose may have something now.
  const bool is_settled =
      check.verdict == Verdict::kPass || check.verdict == Verdict::kUninformative;
  const double slack = rounding.slack(evidence.metric(), evidence.distinct()) + kRoundingSlack;
  check.outgrew_baseline = is_settled && -check.measured->value > check.limit + slack;
  if (check.verdict != Verdict::kFail && !check.lacks_samples && !check.outgrew_baseline) return;
  const auto score = [&](WeightedValue ScorePair::*side) {
    return shown(estimate(evidence.metric().kind, side_of(evidence.distinct().pairs, side)).value);
  };
  check.reason += fmt::format("; it went from {} to {}{}", score(&ScorePair::reference),
                              score(&ScorePair::score),
                              check.outgrew_baseline ? ", so refresh the baseline" : "");
}

Check check_level(const IndexedRun& run, const Cell& cell, const Limits& limits, Check blank) {
  const TaskDescription& task = run.report().task(cell.key.task);
  const MetricDescription* metric = limited_metric(task, cell, limits, blank);
  if (metric == nullptr) return blank;
  const auto subject =
      cell.is_reference() ? Evidence::Subject::kReference : Evidence::Subject::kCompression;
  const Side side(run, cell);
  const bool is_floor = blank.limit_name == "floor";
  return judged(blank, gather({task, *metric, subject}, side, side), limits,
                [&](Check& check, const PairedSamples& samples) {
                  check.measured =
                      cautious_estimate(*metric, samples.pairs, is_floor ? End::kLow : End::kHigh);
                  check.verdict = is_floor ? at_most(negated(*check.measured), -check.limit, limits)
                                           : at_most(*check.measured, check.limit, limits);
                  check.lacks_samples = check.verdict == Verdict::kUndecided;
                  check.reason = describe(check, check.metric, limits);
                });
}

Check check_memory(const IndexedRun& run, const Cell& cell, const char* limit_name, double limit,
                   std::optional<double> value, std::string_view subject,
                   std::string (*show)(double)) {
  Check check{.cell = cell.key, .limit_name = limit_name, .limit = limit, .n = cell.n};
  if (!value) return obstructed(check, fmt::format("{} is not known", subject));
  check.measured = {*value, *value, *value};
  const bool is_within = *value <= limit;
  check = settled(check, is_within ? Verdict::kPass : Verdict::kFail,
                  fmt::format("{} is {}, {} the limit of {}", subject, show(*value),
                              is_within ? "within" : "above", show(limit)));
  std::optional<Idle> idle;
  for (const auto& [sample, record] : run.samples(cell.key)) {
    idle = idle_cache(*record);
    if (!idle) return check;
  }
  return obstructed(check, describe_idle_cell(idle.value()));
}

}  // namespace

Check check_drop(const CellKey& cell, const Evidence& evidence, const Limits& limits) {
  return obstructed(judge_drop(cell, evidence, limits), evidence.why_no_pass(limits));
}

Evidence evidence_against_full(const IndexedRun& run, const Cell& cell,
                               const MetricDescription& metric) {
  const Side own(run, cell);
  return gather({run.report().task(cell.key.task), metric}, own, {own.full, own.full});
}

Check check_against_full(const IndexedRun& run, const Cell& cell, const Limits& limits) {
  const TaskDescription& task = run.report().task(cell.key.task);
  Check blank{.cell = cell.key, .limit_name = "max_drop", .limit = *limits.max_drop};
  const MetricDescription* metric = limited_metric(task, cell, limits, blank);
  if (metric == nullptr) return blank;
  const Cell* full = run.find_cell(cell.reference_key());
  if (full == nullptr) return obstructed(blank, "there is no `full` of its own to compare it with");
  if (const Obstacle other = why_servers_differ(run, cell.key, run, full->key)) {
    return obstructed(blank, other);
  }
  const Side own(run, cell);
  const Evidence evidence = evidence_against_full(run, cell, *metric);
  Check check = check_drop(cell.key, evidence, limits);
  rank_losses(check, evidence, own.samples);
  const bool shows_figure = check.verdict != Verdict::kUndecided || check.lacks_samples;
  if (const auto floor = show_kl_floor(*full);
      floor && shows_figure && metric->name == kKlDivergence)
    check.reason += "; " + *floor;
  // A cell that has stopped early has what the plan says, or the run would not have been admitted.
  if (!metric->is_anytime)
    check = obstructed(check, missing_samples(own.samples, "the cell", own.full, "`full`"));
  return obstructed(check, missing_samples(own.full, "`full`", own.samples, "the cell"));
}

Check check_against_twin(const IndexedRun& run, const Cell& cell, const IndexedRun& baseline,
                         bool is_the_subject, const Limits& limits) {
  const TaskDescription& task = run.report().task(cell.key.task);
  Check blank{.cell = cell.key, .limit_name = "max_drop", .limit = *limits.max_drop};
  const MetricDescription* metric = limited_metric(task, cell, limits, blank);
  const Cell* twin = baseline.find_twin(cell.key, run);
  if (twin == nullptr) {
    return settled(blank, Verdict::kSkipped, "the baseline does not have this cell");
  }
  if (metric == nullptr) return blank;
  const MetricDescription* theirs =
      baseline.report().task(twin->key.task).find_metric(metric->name);
  if (theirs == nullptr || theirs->kind != metric->kind ||
      theirs->higher_is_better != metric->higher_is_better) {
    return obstructed(blank, "the baseline has no such metric as " + metric->name);
  }
  if (theirs->is_anytime) metric = theirs;
  if (const Obstacle other = why_servers_differ(run, cell.key, baseline, twin->key)) {
    return obstructed(blank, other);
  }

  const Side reference(baseline, *twin);
  const Side own =
      is_the_subject ? Side(run.samples(cell.key), reference.samples) : Side(run, cell);
  const auto subject = cell.is_reference() && !is_the_subject ? Evidence::Subject::kReference
                                                              : Evidence::Subject::kCompression;
  const Evidence evidence = gather({task, *metric, subject}, own, reference);
  const bool follows_reply = metric->is_graded && metric->name != kAnswerLogprob && !is_the_subject;
  const Obstacle other_replies = follows_reply ? why_other_replies(own, reference) : std::nullopt;
  if (follows_reply && cell.is_reference()) {
    return obstructed(
        settled(blank, Verdict::kUninformative, "it is graded against its own replies"),
        other_replies);
  }
  const std::vector<int>& paired = evidence.distinct().samples;
  const Rounding rounding =
      paired.empty() ? Rounding()
                     : rounding_between(run, baseline, *metric, *own.samples.at(paired[0]));
  Check check = obstructed(judge_drop(cell.key, evidence, limits, rounding), other_replies);
  rank_losses(check, evidence, own.samples);
  // Cells that stop early are judged on the samples that both have.
  if (!metric->is_anytime)
    check = obstructed(check,
                       missing_samples(own.samples, "the run", reference.samples, "the baseline"));
  if (const Obstacle extra =
          missing_samples(reference.samples, "the baseline", own.samples, "the run");
      extra && !metric->is_anytime) {
    check.reason += "; " + *extra;
    if (2 * reference.samples.size() < own.samples.size()) check = obstructed(check, extra);
  }
  if (check.verdict == Verdict::kPass || check.lacks_samples) {
    const auto why_lost = [&](const PairedSamples& samples) {
      return evidence.why_reference_cannot_drop(samples, limits, "the baseline");
    };
    // Compression had already taken all that there was. But a garbled answer is worse than a guess,
    // so a twin at chance excuses no open verdict.
    const Obstacle lost = why_lost(evidence.distinct());
    if (!lost) {
      check = obstructed(check, why_lost(evidence.counted()));
    } else if (check.verdict == Verdict::kPass || !evidence.has_room_to_drop(limits)) {
      check = settled(check, Verdict::kUninformative, *lost);
    }
  }
  if (!is_the_subject) add_before_and_after(check, evidence, rounding);
  return check;
}

std::vector<Check> check_absolute_limits(const IndexedRun& run, const Cell& cell,
                                         const Limits& limits) {
  std::vector<Check> checks;
  const auto level = [&](const char* name, std::optional<double> limit) {
    if (!limit) return;
    checks.push_back(
        check_level(run, cell, limits, {.cell = cell.key, .limit_name = name, .limit = *limit}));
  };
  level("floor", limits.floor);
  level("ceiling", limits.ceiling);

  std::optional<double> peak;
  std::optional<double> mean;
  if (cell.cache) {
    peak = cell.cache->use.peak_with_state();
    mean = cell.cache->use.mean_with_state();
  }
  const auto memory = [&](const char* name, std::optional<double> limit, auto... rest) {
    if (limit) checks.push_back(check_memory(run, cell, name, *limit, rest...));
  };
  memory("max_peak_bytes", limits.max_peak_bytes, peak, "peak memory", format_bytes);
  memory("max_mean_bytes", limits.max_mean_bytes, mean, "mean memory", format_bytes);
  memory("max_memory_ratio", limits.max_memory_ratio,
         cell.cache ? cell.cache->ratio_to_full : std::nullopt, "its share of `full`'s memory",
         [](double ratio) { return fmt::format("{:.4g}", ratio); });
  return checks;
}

}  // namespace kvstress
