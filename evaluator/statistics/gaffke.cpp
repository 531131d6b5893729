#include "evaluator/statistics/gaffke.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <complex>
#include <numbers>
#include <tuple>

#include "evaluator/statistics/distributions.h"

namespace kvstress {
namespace {

// `factor` times the sum of `count` independent unit exponentials.
struct Term {
  double factor = 0;
  double count = 0;
};

// The characteristic function of the terms' sum at u, or 0 once it is too small to matter. Its
// modulus only falls, with every term and with u.
std::complex<double> characteristic(const std::vector<Term>& terms, double u) {
  constexpr double kNegligibleNorm = 1e26;
  std::complex<double> singles = 1;  // Multiplying is several times quicker than the polar form.
  double log_norm = 0;
  double phase = 0;
  for (const Term& term : terms) {
    const double x = term.factor * u;
    if (term.count == 1) {
      singles = {singles.real() + x * singles.imag(), singles.imag() - x * singles.real()};
      if (std::norm(singles) > kNegligibleNorm) return 0;
    } else {
      log_norm += term.count * std::log1p(x * x);
      phase += term.count * std::atan(x);
    }
  }
  if (log_norm > std::log(kNegligibleNorm)) return 0;
  return std::polar(std::exp(-log_norm / 2), phase) / singles;
}

// P[sum of the terms < 0], by Gil-Pelaez's inversion formula. Over log u the integrand is analytic
// in a strip, so the trapezoid rule converges geometrically, and about 120 points give 1e-9. Each
// costs one pass over the distinct values, where Varsi's recurrence is quadratic in n.
double chance_negative(const std::vector<Term>& terms) {
  double mean = 0;
  double variance = 0;
  for (const Term& term : terms) {
    mean += term.count * term.factor;
    variance += term.count * term.factor * term.factor;
  }
  if (variance == 0) return 0;
  const double deviation = std::sqrt(variance);

  // Further out the integrand oscillates too fast, and only the side of 2.5% matters: Cantelli's
  // inequality puts the tail below 1 / (1 + 7^2).
  constexpr double kFarDeviations = 7;
  if (std::abs(mean) > kFarDeviations * deviation) return mean > 0 ? 0 : 1;

  constexpr double kStep = 0.1;
  double u = 1e-4 / deviation;
  // Below the first point the integrand is mean * u, whose samples form a geometric series.
  double sum = mean * u / std::expm1(kStep);
  for (std::complex<double> value; (value = characteristic(terms, u)) != 0.0;) {
    sum += value.imag();
    u *= std::exp(kStep);
  }
  return 0.5 - sum * kStep / std::numbers::pi;
}

}  // namespace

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
  std::vector<Term> terms = {{.factor = added - t, .count = 1}};
  for (const auto& [member, count] : groups_) {
    terms.push_back({(member.value - t) * member.weight / largest_weight_, count * times});
  }
  return chance_negative(terms);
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

bool BoundedSample::would_exclude(double limit, double times) const {
  return limit < mean_ ? chance_below(limit, bottom_, times) <= kTail
                       : chance_below(limit, top_, times) > 1 - kTail;
}

}  // namespace kvstress
