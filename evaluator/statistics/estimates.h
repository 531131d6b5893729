// A metric's value and 95% interval over samples, alone or paired with a reference.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "evaluator/statistics/distributions.h"
#include "evaluator/statistics/gaffke.h"
#include "reports/run.h"

namespace kvstress {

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
};

enum class Change { kLost, kSame, kGained };
Change change_of(const MetricDescription& metric, const ScorePair& pair);

// The difference is the metric's value minus the reference's. `pairs` is not empty.
PairedDifference compare(const MetricDescription& metric, std::span<const ScorePair> pairs);

// A difference as a drop, which is positive when the score is worse than its reference.
Interval drop_of(const MetricDescription& metric, const Interval& difference);
double observed_drop(const MetricDescription& metric, std::span<const ScorePair> pairs);
// Whether the drop's interval ends at or below `limit`, if it may miss with the chance `tail`.
bool shows_drop_within(const MetricDescription& metric, std::span<const ScorePair> pairs,
                       double limit, double tail);

// About how many samples like these would put the difference's interval to one side of `limit`.
// Nothing if ten million would not.
std::optional<int> samples_to_decide(const MetricDescription& metric,
                                     std::span<const ScorePair> pairs, double limit);
// The fewest samples that can show a drop of at most `margin` in a bounded metric, when no sample
// differs. `margin` lies strictly between 0 and 1.
double fewest_samples_to_pass(double margin, double tail = kTail);

}  // namespace kvstress
