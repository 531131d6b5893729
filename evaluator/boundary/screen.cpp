#include "evaluator/boundary/screen.h"

#include <algorithm>
#include <cmath>

#include "common/lists.h"
#include "evaluator/gate/checks.h"

namespace kvstress {
namespace {

// The last look is the gate's own test, so screening is about as strong as a full grid.
// The earlier looks share what that leaves of the chance of a false claim.
constexpr int kEarlyLooks = 3;
constexpr double kEarlyTail = (kFalseClaimChance - kTail) / kEarlyLooks;
constexpr int kPauses = 16;
// Over what the gate needs when no sample changes. A rung with a quarter of the allowed drop is
// then confirmed about 19 times in 20.
constexpr int kDefaultHeadroom = 4;
// An unbounded metric has Student's interval, which is only as good as its mean is normal.
constexpr int kFewestUnbounded = 16;
constexpr double kBeyondAnyRun = 1e15;

int64_t fewest_to_pass(const MetricDescription& metric, double max_drop, double tail) {
  if (!metric.is_bounded()) return kFewestUnbounded;
  return static_cast<int64_t>(std::min(fewest_samples_to_pass(max_drop, tail), kBeyondAnyRun));
}

}  // namespace

int64_t fewest_search_samples(const MetricDescription& metric, double max_drop) {
  return 2 * fewest_to_pass(metric, max_drop, kTail);
}

int64_t default_search_samples(const MetricDescription& metric, double max_drop) {
  return kDefaultHeadroom * fewest_search_samples(metric, max_drop);
}

ScreenSchedule::ScreenSchedule(const Ladder& ladder, double max_drop) {
  const int64_t last = ladder.half();
  // With many samples, looks from the very first possible one would lie too far apart.
  const auto first = static_cast<double>(std::min(
      last, std::max(fewest_to_pass(ladder.metric, max_drop, kEarlyTail), last >> kEarlyLooks)));
  for (int look = 0; look <= kEarlyLooks && last > 0; ++look) {
    const double growth = std::pow(static_cast<double>(last) / first, 1.0 * look / kEarlyLooks);
    add_new(looks, static_cast<int>(std::lround(first * growth)));
  }
  pauses = looks;
  for (int pause = 1; pause < kPauses; ++pause) {
    add_new(pauses, static_cast<int>((last * pause + kPauses - 1) / kPauses));
  }
  std::sort(pauses.begin(), pauses.end());
}

RungScreen::RungScreen(CellKey cell, const Ladder& ladder, const ScreenSchedule& schedule,
                       const Limits& limits)
    : ladder_(&ladder), schedule_(&schedule), limits_(&limits), rung_{.cell = std::move(cell)} {}

SampleRange RungScreen::wanted() const {
  const std::vector<int>& pauses = schedule_->pauses;
  return {rung_.cell, rung_.samples,
          *std::upper_bound(pauses.begin(), pauses.end(), rung_.samples)};
}

void RungScreen::advance(const RecordSource& source) {
  const SampleRange range = wanted();
  const CellKey full = rung_.cell.full();
  IndexedRun::Samples own;
  IndexedRun::Samples reference;
  for (int sample = range.first; sample < range.end; ++sample) {
    own[sample] = &source.record(rung_.cell, sample);
    reference[sample] = &source.record(full, sample);
  }
  const Pairing pairing = pair_samples(own, reference, ladder_->metric);
  rung_.pairs.insert(rung_.pairs.end(), pairing.pairs.begin(), pairing.pairs.end());
  rung_.samples = range.end;
  rung_.obstacle = pairing.obstacle.value_or("");
  rung_.screening = pairing.obstacle ? Screening::kObstructed : decide();
  // With the default samples, only a rung that loses up to a quarter of what it may is nearly sure
  // to be cleared. This orders the work, and changes no answer.
  looks_doubtful_ =
      !rung_.pairs.empty() && observed_drop(ladder_->metric, rung_.pairs) > *limits_->max_drop / 4;
}

Screening RungScreen::decide() {
  const MetricDescription& metric = ladder_->metric;
  const bool is_last = rung_.samples == ladder_->half();
  if (rung_.pairs.empty()) {
    if (!is_last) return Screening::kOpen;
    rung_.obstacle = "no sample has " + metric.name;
    return Screening::kObstructed;
  }
  const auto weakness = [&](double score) {
    return why_full_shows_nothing(ladder_->task, metric, score, *limits_);
  };
  const std::vector<WeightedValue> full = reference_scores(rung_.pairs);
  const std::optional<std::string> weak = weakness(weighted_mean(full));
  if (weak) {
    // A `full` that only looks weak so far gets more samples.
    const Interval range = estimate(metric.kind, full);
    if (is_last || weakness(metric.higher_is_better ? range.high : range.low)) {
      rung_.obstacle = *weak;
      return Screening::kObstructed;
    }
  }
  if (!weak && holds(schedule_->looks, rung_.samples) &&
      shows_drop_within(metric, rung_.pairs, *limits_->max_drop, is_last ? kTail : kEarlyTail)) {
    return Screening::kCleared;
  }
  return !is_last && could_still_clear() ? Screening::kOpen : Screening::kNotCleared;
}

// Whether it would be cleared in the end, if no further sample differed from `full`. Giving up can
// cost a rung, but never makes a claim false.
bool RungScreen::could_still_clear() const {
  std::vector<ScorePair> at_best = rung_.pairs;
  for (int sample = rung_.samples; sample < ladder_->half(); ++sample) {
    const WeightedValue& reference = rung_.pairs[sample % rung_.pairs.size()].reference;
    at_best.push_back({reference, reference});
  }
  return shows_drop_within(ladder_->metric, at_best, *limits_->max_drop, kTail);
}

}  // namespace kvstress
