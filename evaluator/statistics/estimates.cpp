#include "evaluator/statistics/estimates.h"
#include <algorithm>
#include <cassert>
#include <cmath>
#include <limits>
#include <numbers>
#include "common/lists.h"
#include "evaluator/statistics/betting.h"
#include "evaluator/statistics/distributions.h"

namespace kvstress {
namespace {

constexpr int kMostSamples = 10'000'000;
constexpr int kFewestUnbounded = 16;
constexpr int kFewestUnboundedToFail = 8;  // For a confidence sequence.

// How many times further from the mean than the worst of n samples the next may lie. `skew` is the
// worst one's distance over the best one's. Divergences under a mild eviction are as skewed as a
// log-normal of sigma 2, and the constants keep the 2.5% for those.
double unseen_reach(double n, double skew) {
  return std::max(5.0, 480 / n * std::clamp(skew - 1, 0.0, 1.0));
}

// What one confidently wrong token adds to a reply's divergence, and what a lost UUID does.
constexpr double kWrongTokenNats = 5;
constexpr double kLostAnswerNats = 90;

// As a residual: over the mean weight.
double least_unseen(std::span<const ScorePair> pairs) {
  double weight = 0;
  for (const ScorePair& pair : pairs) weight += pair.score.weight;
  return pairs[0].unseen_loss * static_cast<double>(pairs.size()) / weight;
}

bool is_binary(const WeightedValue& score) {
  return score.weight == 1 && (score.value == 0 || score.value == 1);
}

// What a sample adds to the sum that is divided by the weights. For a perplexity, the ratio is the
// logarithm.
double amount_of(MetricKind kind, const WeightedValue& score) {
  switch (kind) {
    case MetricKind::kBoundedMean:
      return score.value * score.weight;
    case MetricKind::kPerplexity:
      return -score.value;
    case MetricKind::kBitsPerByte:
      return -score.value / std::numbers::ln2;
    case MetricKind::kRatio:
      break;
  }
  return score.value;
}

// A ratio of sums, linearised (the delta method): its error is that of the mean of the residuals.
// With equal weights they are the values minus their mean.
struct Ratio {
  double value = 0;
  std::vector<double> residuals;
  std::vector<double> weights;  // With a mean of 1.
  bool has_negative = false;
};

Ratio ratio_of(MetricKind kind, std::span<const WeightedValue> scores) {
  double amount = 0;
  double weight = 0;
  for (const WeightedValue& score : scores) {
    amount += amount_of(kind, score);
    weight += score.weight;
  }
  Ratio ratio{.value = amount / weight};
  const double mean_weight = weight / static_cast<double>(scores.size());
  for (const WeightedValue& score : scores) {
    ratio.residuals.push_back((amount_of(kind, score) - ratio.value * score.weight) / mean_weight);
    ratio.weights.push_back(score.weight / mean_weight);
    ratio.has_negative |= amount_of(kind, score) < 0;
  }
  return ratio;
}

// Gaffke's interval needs one bounded difference a sample, and so one weight for both its sides.
template <typename Sample = BoundedSample>
std::optional<Sample> bounded_differences(MetricKind kind, std::span<const ScorePair> pairs) {
  if (kind != MetricKind::kBoundedMean) return std::nullopt;
  std::vector<WeightedValue> differences;
  for (const ScorePair& pair : pairs) {
    if (pair.score.weight != pair.reference.weight) return std::nullopt;
    differences.push_back({pair.score.value - pair.reference.value, pair.score.weight});
  }
  return Sample(std::move(differences), -1, 1);
}

// A ratio of sums, or the difference of two, whose samples have no known bounds.
class UnboundedMean {
 public:
  UnboundedMean(MetricKind kind, std::span<const WeightedValue> scores, double unseen = 0)
      : ratio_(ratio_of(kind, scores)),
        is_logarithm_(kind == MetricKind::kPerplexity),
        least_unseen_(unseen) {}

  UnboundedMean(MetricKind kind, std::span<const ScorePair> pairs)
      : UnboundedMean(kind, side_of(pairs, &ScorePair::score), least_unseen(pairs)) {
    const Ratio reference = ratio_of(kind, side_of(pairs, &ScorePair::reference));
    reference_ = reference.value;
    ratio_.value -= reference.value;
    ratio_.has_negative |= reference.value != 0;
    for (size_t i = 0; i < pairs.size(); ++i) ratio_.residuals[i] -= reference.residuals[i];
  }

  Interval student(double tail = kTail) const {
    const Interval interval = student_interval(ratio_.value, ratio_.residuals, tail);
    return {in_points(interval.value), in_points(interval.low), in_points(interval.high)};
  }

  // The further of Student's end and Gaffke's, which takes the unseen sample for its bound.
  double cautious_end(End end, double tail = kTail) const {
    const double sign = end == End::kHigh ? 1 : -1;
    if (ratio_.residuals.size() < kFewestUnbounded) {
      return in_points(sign * kInfinity);
    }
    double arm = student_interval(0, ratio_.residuals, tail).high;
    if (const double unseen = unseen_residual(sign, /*is_bad_side=*/true); unseen > 0) {
      std::vector<WeightedValue> scaled;
      double least = 0;
      for (const double residual : ratio_.residuals) {
        scaled.push_back({sign * residual / unseen});
        least = std::min(least, scaled.back().value);
      }
      arm = std::max(arm, unseen * BoundedSample(scaled, least, 1).upper_end(tail));
    }
    return in_points(ratio_.value + sign * arm);
  }

  // With the unseen samples for its bounds, unless nothing can be negative.
  BettingSample bets(bool higher_is_better) const {
    const double heaviest = std::ranges::max(ratio_.weights);
    double top = ratio_.value + unseen_residual(1, !higher_is_better) / heaviest;
    double bottom =
        ratio_.has_negative ? ratio_.value - unseen_residual(-1, higher_is_better) / heaviest : 0;
    std::vector<WeightedValue> levels;
    for (size_t i = 0; i < ratio_.weights.size(); ++i) {
      levels.push_back({ratio_.value + ratio_.residuals[i] / ratio_.weights[i], ratio_.weights[i]});
      bottom = std::min(bottom, levels.back().value);
      top = std::max(top, levels.back().value);
    }
    return {std::move(levels), bottom, top};
  }

  Interval anytime(bool higher_is_better) const {
    Interval interval = bets(higher_is_better).interval();
    interval.value = ratio_.value;
    const auto lacks_samples = [&](bool is_bad_side) {
      return std::ssize(ratio_.residuals) <
             (is_bad_side ? kFewestUnbounded : kFewestUnboundedToFail);
    };
    if (!ratio_.has_negative) interval.low = std::max(interval.low, 0.0);
    if (ratio_.has_negative && lacks_samples(higher_is_better)) interval.low = -kInfinity;
    if (lacks_samples(!higher_is_better)) interval.high = kInfinity;
    return {in_points(interval.value), in_points(interval.low), in_points(interval.high)};
  }

  double from_points(double points) const {
    return is_logarithm_ ? std::log1p(points / std::exp(reference_.value())) : points;
  }

 private:
  // How far from the mean the next sample may lie: above it, or with a `sign` of -1 below.
  double unseen_residual(double sign, bool is_bad_side) const {
    double worst = 0;
    double best = std::numeric_limits<double>::min();
    for (const double residual : ratio_.residuals) {
      worst = std::max(worst, sign * residual);
      best = std::max(best, -sign * residual);
    }
    const double reach = unseen_reach(static_cast<double>(ratio_.residuals.size()), worst / best);
    return std::max(worst * reach, is_bad_side ? least_unseen_ : 0);
  }

  // A difference of perplexities is that of their ratio, stated in points of the reference's.
  double in_points(double value) const {
    if (!is_logarithm_) return value;
    if (!reference_) return std::exp(value);
    return value == 0 ? 0 : std::exp(*reference_) * std::expm1(value);
  }

  Ratio ratio_;
  bool is_logarithm_;
  double least_unseen_;
  std::optional<double> reference_;
};

// Against a `full` that has no noise, a reply's divergence can only rise.
double least_difference(const MetricDescription& metric, std::span<const ScorePair> pairs) {
  const auto is_exact = [](const ScorePair& pair) { return pair.reference.value == 0; };
  const bool is_divergence = metric.is_graded && !metric.higher_is_better;
  return is_divergence && std::ranges::all_of(pairs, is_exact) ? 0 : -kInfinity;
}

Interval unbounded_drop(const MetricDescription& metric, std::span<const ScorePair> pairs,
                        double tail = kTail) {
  const UnboundedMean difference(metric.kind, pairs);
  Interval drop = drop_of(metric, difference.student(tail));
  drop.low = std::max(drop.low, least_difference(metric, pairs));
  drop.high = metric.higher_is_better ? 0 - difference.cautious_end(End::kLow, tail)
                                      : difference.cautious_end(End::kHigh, tail);
  return drop;
}

Interval anytime_difference(const MetricDescription& metric, std::span<const ScorePair> pairs) {
  const auto bounded = bounded_differences<BettingSample>(metric.kind, pairs);
  return bounded ? bounded->interval()
                 : UnboundedMean(metric.kind, pairs).anytime(metric.higher_is_better);
}

// The fewest samples above `n` that are enough, given how many times as many they are.
std::optional<int> fewest_enough(double n, const std::function<bool(double times)>& is_enough) {
  if (!is_enough(kMostSamples / n)) return std::nullopt;
  int too_few = static_cast<int>(n);
  int enough = kMostSamples;
  while (enough - too_few > 1) {
    const int middle = too_few + (enough - too_few) / 2;
    (is_enough(middle / n) ? enough : too_few) = middle;
  }
  return enough;
}

std::optional<int> anytime_samples_to_decide(const MetricDescription& metric,
                                             std::span<const ScorePair> pairs, double limit) {
  if (metric.higher_is_better) limit = -limit;
  const auto n = static_cast<double>(pairs.size());
  if (const auto bounded = bounded_differences<BettingSample>(metric.kind, pairs))
    return fewest_enough(n, [&](double times) { return bounded->would_exclude(limit, times); });
  const UnboundedMean difference(metric.kind, pairs);
  const BettingSample bets = difference.bets(metric.higher_is_better);
  return fewest_enough(n, [&](double times) {
    return n * times >= kFewestUnbounded &&
           bets.would_exclude(difference.from_points(limit), times);
  });
}

}  // namespace

std::vector<WeightedValue> side_of(std::span<const ScorePair> pairs,
                                   WeightedValue ScorePair::*side) {
  return list_of(pairs, [&](const ScorePair& pair) { return pair.*side; });
}

// 0 - x, where -x would turn 0 into "-0.0000".
Interval negated(const Interval& interval) {
  return {0 - interval.value, 0 - interval.high, 0 - interval.low};
}

double median(std::vector<int> values) {
  std::sort(values.begin(), values.end());
  return values[(values.size() - 1) / 2] / 2.0 + values[values.size() / 2] / 2.0;
}

Interval clopper_pearson(int successes, int n) {
  const int failures = n - successes;
  return {.value = static_cast<double>(successes) / n,
          .low = successes == 0 ? 0 : beta_quantile(successes, failures + 1, kTail),
          .high = failures == 0 ? 1 : beta_quantile(successes + 1, failures, 1 - kTail)};
}

double mcnemar_p(int lost, int gained) {
  if (lost == gained) return 1;
  return std::min(1.0, 2 * fair_coin_cdf(std::min(lost, gained), lost + gained));
}

Interval estimate(MetricKind kind, std::span<const WeightedValue> scores) {
  if (kind == MetricKind::kBoundedMean) {
    if (!std::ranges::all_of(scores, is_binary)) {
      return BoundedSample({scores.begin(), scores.end()}, 0, 1).interval();
    }
    // The same interval, and quicker.
    const auto is_right = [](const WeightedValue& score) { return score.value == 1; };
    return clopper_pearson(std::ranges::count_if(scores, is_right), scores.size());
  }
  Interval interval = UnboundedMean(kind, scores).student();
  // A divergence or a code length is never negative, however widely it scatters.
  const auto is_negative = [&](const WeightedValue& score) { return amount_of(kind, score) < 0; };
  if (std::ranges::none_of(scores, is_negative)) {
    interval.low = std::max(interval.low, kind == MetricKind::kPerplexity ? 1.0 : 0.0);
  }
  return interval;
}

Interval estimate(const MetricDescription& metric, std::span<const WeightedValue> scores) {
  if (!metric.is_anytime) return estimate(metric.kind, scores);
  return metric.is_bounded() ? BettingSample({scores.begin(), scores.end()}, 0, 1).interval()
                             : UnboundedMean(metric.kind, scores).anytime(metric.higher_is_better);
}

ScorePair pair_of(const MetricDescription& metric, WeightedValue score, WeightedValue reference,
                  double left_out, bool evicts) {
  if (!metric.is_graded) return {score, reference};
  if (metric.name == kAnswerLogprob) reference.value -= left_out;
  if (reference.weight != score.weight) {
    if (!metric.is_bounded()) reference.value *= score.weight / reference.weight;
    reference.weight = score.weight;
  }
  const bool may_lose_answer = evicts && metric.name != kWorstTokenKl;
  return {score, reference, may_lose_answer ? kLostAnswerNats : kWrongTokenNats};
}

ScorePair pair_of(const MetricDescription& metric, const SampleRecord& own,
                  const SampleRecord& reference) {
  const auto value_of = [&](const SampleRecord& record) {
    const Score& score = *record.find_score(metric.name);
    return WeightedValue{score.value, score.weight};
  };
  return pair_of(
      metric, value_of(own), value_of(reference),
      own.answer_logprob_left_out.value_or(0) - reference.answer_logprob_left_out.value_or(0),
      own.cell.budget.has_value());
}

double weighted_mean(std::span<const WeightedValue> scores) {
  return ratio_of(MetricKind::kBoundedMean, scores).value;
}

std::optional<double> standard_error(MetricKind kind, std::span<const WeightedValue> scores) {
  const auto weighs_otherwise = [&](const auto& score) { return score.weight != scores[0].weight; };
  if (kind != MetricKind::kBoundedMean || scores.size() < 2 ||
      std::ranges::any_of(scores, weighs_otherwise)) {
    return std::nullopt;
  }
  return standard_error_of(ratio_of(kind, scores).residuals);
}

Change change_of(const MetricDescription& metric, const ScorePair& pair) {
  const auto level = [&](const WeightedValue& score) {
    return metric.is_bounded() ? score.value : amount_of(metric.kind, score) / score.weight;
  };
  if (level(pair.score) == level(pair.reference)) return Change::kSame;
  const bool rose = level(pair.score) > level(pair.reference);
  return rose == metric.higher_is_better ? Change::kGained : Change::kLost;
}

PairedDifference compare(const MetricDescription& metric, std::span<const ScorePair> pairs) {
  PairedDifference paired{.n = static_cast<int>(pairs.size())};
  bool binary = metric.is_bounded();
  for (const ScorePair& pair : pairs) {
    const Change change = change_of(metric, pair);
    paired.lost += change == Change::kLost;
    paired.gained += change == Change::kGained;
    binary = binary && is_binary(pair.score) && is_binary(pair.reference);
  }
  if (metric.is_anytime) {
    paired.difference = anytime_difference(metric, pairs);
    return paired;
  }
  if (binary) paired.mcnemar_p = mcnemar_p(paired.lost, paired.gained);
  const std::optional<BoundedSample> bounded = bounded_differences(metric.kind, pairs);
  paired.difference = bounded ? bounded->interval() : UnboundedMean(metric.kind, pairs).student();
  paired.difference.low = std::max(paired.difference.low, least_difference(metric, pairs));
  return paired;
}

Interval drop_of(const MetricDescription& metric, const Interval& difference) {
  return metric.higher_is_better ? negated(difference) : difference;
}

double observed_drop(const MetricDescription& metric, std::span<const ScorePair> pairs) {
  return drop_of(metric, UnboundedMean(metric.kind, pairs).student()).value;
}

Interval cautious_estimate(const MetricDescription& metric, std::span<const ScorePair> pairs,
                           End end) {
  const std::vector<WeightedValue> scores = side_of(pairs, &ScorePair::score);
  if (metric.is_bounded()) return estimate(metric, scores);
  const UnboundedMean mean(metric.kind, scores, least_unseen(pairs));
  if (metric.is_anytime) return mean.anytime(end == End::kLow);
  Interval interval = estimate(metric.kind, scores);
  (end == End::kHigh ? interval.high : interval.low) = mean.cautious_end(end);
  return interval;
}

Interval cautious_drop(const MetricDescription& metric, std::span<const ScorePair> pairs) {
  if (metric.is_anytime) return drop_of(metric, anytime_difference(metric, pairs));
  const std::optional<BoundedSample> bounded = bounded_differences(metric.kind, pairs);
  return bounded ? drop_of(metric, bounded->interval()) : unbounded_drop(metric, pairs);
}

bool shows_drop_within(const MetricDescription& metric, std::span<const ScorePair> pairs,
                       double limit, double tail) {
  assert(!metric.is_anytime);
  const std::optional<BoundedSample> bounded = bounded_differences(metric.kind, pairs);
  if (!bounded) return unbounded_drop(metric, pairs, tail).high <= limit;
  const double sign = metric.higher_is_better ? -1 : 1;
  return sign * bounded->mean() < limit && bounded->would_exclude(sign * limit, 1, tail);
}

bool shows_any_drop(const MetricDescription& metric, std::span<const ScorePair> pairs,
                    double tail) {
  if (pairs.empty() || observed_drop(metric, pairs) <= 0) return false;
  if (metric.is_anytime) return cautious_drop(metric, pairs).low > 0;
  const std::optional<BoundedSample> bounded = bounded_differences(metric.kind, pairs);
  return bounded ? bounded->would_exclude(0, 1, tail)
                 : drop_of(metric, UnboundedMean(metric.kind, pairs).student(tail)).low > 0;
}

std::optional<int> samples_to_decide(const MetricDescription& metric,
                                     std::span<const ScorePair> pairs, double limit) {
  if (metric.is_anytime) return anytime_samples_to_decide(metric, pairs, limit);
  const auto n = static_cast<double>(pairs.size());
  const std::optional<BoundedSample> bounded = bounded_differences(metric.kind, pairs);
  if (!bounded) {
    const Interval now = unbounded_drop(metric, pairs);
    if (n < kFewestUnbounded && now.value <= limit) {
      const double unseen = least_unseen(pairs) * -std::log(kTail);
      if (unseen > kMostSamples * (limit - now.value)) return std::nullopt;
      return std::max(kFewestUnbounded,
                      unseen > 0 ? static_cast<int>(unseen / (limit - now.value)) : 0);
    }
    // Student's arm shrinks as the square root of n, and the unseen sample's share as n itself.
    const Interval student = drop_of(metric, UnboundedMean(metric.kind, pairs).student());
    const double arm = student.high - now.value;
    const double unseen = limit < now.value ? 0 : now.high - student.high;
    for (int more = static_cast<int>(n) + 1; more <= kMostSamples; more += 1 + more / 100) {
      const double then = arm * std::sqrt(n / more) + unseen * n / more;
      if (then <= std::abs(limit - now.value)) return more;
    }
    return std::nullopt;
  }
  if (metric.higher_is_better) limit = -limit;
  return fewest_enough(n,
                       [&](double times) { return bounded->would_exclude(limit, times, kTail); });
}

double fewest_samples_to_pass(const MetricDescription& metric, double margin, double tail) {
  if (!metric.is_bounded()) return kFewestUnbounded;
  if (metric.is_anytime) {
    const ScorePair same;
    return anytime_samples_to_decide(metric, {&same, 1}, margin).value_or(kMostSamples);
  }
  return std::ceil(std::log(tail) / std::log1p(-margin));
}

}  // namespace kvstress
