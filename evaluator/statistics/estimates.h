// A metric's value and 95% interval over samples, alone or paired with a reference.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "evaluator/statistics/distributions.h"
#include "evaluator/statistics/gaffke.h"
#include "records/run.h"

namespace kvstress {

// A mean of fractions that equals its limit on paper may miss it by a rounding error.
constexpr double kRoundingSlack = 1e-12;

Interval negated(const Interval& interval);

// `values` is not empty.
double median(std::vector<int> values);

Interval clopper_pearson(int successes, int n);
// Exact and two-sided.
double mcnemar_p(int lost, int gained);

// Gaffke's interval for a bounded metric, and otherwise Student's t over the samples, which one
// sample leaves unbounded. `scores` is not empty.
Interval estimate(MetricKind kind, std::span<const WeightedValue> scores);
// The value alone of a bounded metric, which is far quicker.
double weighted_mean(std::span<const WeightedValue> scores);
// s / sqrt(n), for a bounded metric of two or more samples that weigh the same.
std::optional<double> standard_error(MetricKind kind, std::span<const WeightedValue> scores);

struct ScorePair {
  WeightedValue score;
  WeightedValue reference;
  double unseen_loss = 0;  // Of a graded metric, in nats: see pair_of().
};

std::vector<WeightedValue> side_of(std::span<const ScorePair> pairs,
                                   WeightedValue ScorePair::*side);

enum class Change { kLost, kSame, kGained };
Change change_of(const MetricDescription& metric, const ScorePair& pair);

// A graded metric leaves out the tokens that came before compression, so its reference must too.
// `left_out` is how much more of answer_logprob the score has left out than the reference.
// Its samples are mostly tiny and now and then huge, so those seen say little about the next. The
// cautious intervals take that one to have a wrong token or, if the cell evicts, a lost answer.
ScorePair pair_of(const MetricDescription& metric, WeightedValue score, WeightedValue reference,
                  double left_out, bool evicts);

// Of one sample's records, which both have the metric.
ScorePair pair_of(const MetricDescription& metric, const SampleRecord& own,
                  const SampleRecord& reference);

// For a metric that is_anytime, this and all that follow give a confidence sequence: see betting.h.
Interval estimate(const MetricDescription& metric, std::span<const WeightedValue> scores);

// The difference is the metric's value minus the reference's. `pairs` is not empty.
PairedDifference compare(const MetricDescription& metric, std::span<const ScorePair> pairs);

// A difference as a drop, which is positive when the score is worse than its reference.
Interval drop_of(const MetricDescription& metric, const Interval& difference);
double observed_drop(const MetricDescription& metric, std::span<const ScorePair> pairs);

// The intervals that a pass may rest on. Those of a bounded metric are the ones above. Student's
// is too short towards the long tail of a divergence, so for an unbounded metric the end that a
// limit is held against allows for one sample that is far worse than any seen. Few samples leave
// that end infinite.
enum class End { kLow, kHigh };
Interval cautious_estimate(const MetricDescription& metric, std::span<const ScorePair> pairs,
                           End end);  // Of their `score`.
Interval cautious_drop(const MetricDescription& metric, std::span<const ScorePair> pairs);

// Whether the cautious drop ends at or below `limit`, if it may miss with the chance `tail`.
bool shows_drop_within(const MetricDescription& metric, std::span<const ScorePair> pairs,
                       double limit, double tail);
// Whether the drop is shown to be above 0, by the end of the interval that fails a cell. A
// confidence sequence keeps its own `tail`.
bool shows_any_drop(const MetricDescription& metric, std::span<const ScorePair> pairs, double tail);

// About how many samples like these would put the cautious drop to one side of `limit`. Nothing if
// ten million would not.
std::optional<int> samples_to_decide(const MetricDescription& metric,
                                     std::span<const ScorePair> pairs, double limit);

// The fewest samples that can show a drop of at most `margin`, when no sample differs. It is above
// 0, and below 1 for a bounded metric.
double fewest_samples_to_pass(const MetricDescription& metric, double margin, double tail = kTail);

}  // namespace kvstress
