#include "evaluator/statistics/gaffke.h"

#include <algorithm>
#include <cassert>
#include <tuple>

#include "evaluator/statistics/distributions.h"
#include "evaluator/statistics/gamma_sum.h"

namespace kvstress {

BoundedSample::BoundedSample(std::vector<WeightedValue> values, double bottom, double top)
    : bottom_(bottom), top_(top) {
  assert(!values.empty());
  const auto as_tuple = [](const WeightedValue& v) { return std::tie(v.value, v.weight); };
  std::sort(values.begin(), values.end(),
            [&](const auto& a, const auto& b) { return as_tuple(a) < as_tuple(b); });
  for (const WeightedValue& value : values) {
    assert(value.value >= bottom && value.value <= top && value.weight > 0);
    if (groups_.empty() || as_tuple(groups_.back().member) != as_tuple(value)) {
      groups_.push_back({.member = value});
    }
    ++groups_.back().count;
  }
  double total = 0;
  double total_weight = 0;
  for (const auto& [member, count] : groups_) {
    total += count * member.weight * member.value;
    total_weight += count * member.weight;
    largest_weight_ = std::max(largest_weight_, member.weight);
  }
  mean_ = total / total_weight;
}

// Dirichlet weights are exponentials over their sum, so the mean is below t exactly when the sum of
// exponentials times (value - t) is negative. The added value weighs as much as any other.
double BoundedSample::chance_below(double t, double added, double times) const {
  std::vector<GammaTerm> terms = {{.factor = added - t, .count = 1}};
  for (const auto& [member, count] : groups_) {
    terms.push_back({(member.value - t) * member.weight / largest_weight_, count * times});
  }
  return 1 - chance_positive(std::move(terms));
}

double BoundedSample::quantile(double probability, double added) const {
  const double low = std::min(added, groups_.front().member.value);
  const double high = std::max(added, groups_.back().member.value);
  constexpr double kTolerance = 1e-10;
  if (high - low <= kTolerance) return added;
  const auto excess = [&](double t) {
    return (t <= low ? 0 : t >= high ? 1 : chance_below(t, added)) - probability;
  };
  return find_root(excess, low, high, kTolerance);
}

Interval BoundedSample::interval() const {
  return {.value = mean_, .low = quantile(kTail, bottom_), .high = quantile(1 - kTail, top_)};
}

bool BoundedSample::would_exclude(double limit, double times, double tail) const {
  return limit < mean_ ? chance_below(limit, bottom_, times) <= tail
                       : chance_below(limit, top_, times) > 1 - tail;
}

}  // namespace kvstress
