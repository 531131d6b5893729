#include "evaluator/tools/search/screen.h"

#include <algorithm>
#include <cmath>

#include "common/lists.h"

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
constexpr double kBeyondAnyRun = 1e15;

int64_t fewest_to_pass(const MetricDescription& metric, double max_drop, double tail) {
  return static_cast<int64_t>(
      std::min(fewest_samples_to_pass(metric, max_drop, tail), kBeyondAnyRun));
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
    : ladder_(&ladder),
      schedule_(&schedule),
      limits_(&limits),
      rung_{.cell = std::move(cell)},
      evidence_(ladder.task, ladder.metric) {}

SampleRange RungScreen::wanted() const {
  const std::vector<int>& pauses = schedule_->pauses;
  return {rung_.cell, rung_.samples,
          *std::upper_bound(pauses.begin(), pauses.end(), rung_.samples)};
}

void RungScreen::advance(const RecordSource& source) {
  const SampleRange range = wanted();
  source.add_to(evidence_, range);
  rung_.pairs = evidence_.distinct().pairs;
  rung_.samples = range.end;
  rung_.screening = decide();
  // With the default samples, only a rung that loses up to a quarter of what it may is nearly sure
  // to be cleared. This orders the work, and changes no answer.
  looks_doubtful_ =
      !rung_.pairs.empty() && observed_drop(ladder_->metric, rung_.pairs) > *limits_->max_drop / 4;
}

Screening RungScreen::decide() {
  const bool is_last = rung_.samples == ladder_->half();
  // A rung that compresses few samples, such as a short length, is only passed on the way. It
  // cannot become the answer, which has to be confirmed on samples that count.
  const bool is_idle = !rung_.pairs.empty() && !evidence_.mismatch() &&
                       2 * evidence_.counted().pairs.size() < rung_.pairs.size();
  const std::optional<std::string> lack = is_idle ? std::nullopt : evidence_.why_no_pass(*limits_);
  // What is only lacking so far gets more samples.
  if (lack && (is_last || evidence_.mismatch() ||
               evidence_.why_nothing_to_lose(*limits_, Outlook::kAtBest))) {
    rung_.obstacle = *lack;
    return Screening::kObstructed;
  }
  if (rung_.pairs.empty()) return Screening::kOpen;
  const auto shows_it = [&](const PairedSamples& samples) {
    return shows_drop_within(ladder_->metric, samples.pairs, *limits_->max_drop,
                             is_last ? kTail : kEarlyTail);
  };
  if (!lack && holds(schedule_->looks, rung_.samples) && shows_it(evidence_.distinct()) &&
      (is_idle || shows_it(evidence_.counted()))) {
    return Screening::kCleared;
  }
  if (!is_last && could_still_clear()) return Screening::kOpen;
  if (is_idle || evidence_.counts_most()) return Screening::kNotCleared;
  rung_.obstacle = evidence_.uncounted().value();
  return Screening::kObstructed;
}

// Whether it would be cleared in the end, if no further sample differed from `full`. Giving up can
// cost a rung, but never makes a claim false.
bool RungScreen::could_still_clear() const {
  std::vector<ScorePair> at_best = rung_.pairs;
  for (int sample = rung_.samples; sample < ladder_->half(); ++sample) {
    const WeightedValue& reference = rung_.pairs[sample % rung_.pairs.size()].reference;
    at_best.push_back({reference, reference});
  }
  const MetricDescription& metric = ladder_->metric;
  if (metric.is_bounded()) return shows_drop_within(metric, at_best, *limits_->max_drop, kTail);
  // The cautious interval would take the real samples among these for a long tail.
  return drop_of(metric, compare(metric, at_best).difference).high <= *limits_->max_drop;
}

}  // namespace kvstress
