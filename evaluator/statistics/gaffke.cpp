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

// `factor` times the sum of `count` unit exponentials. `count` is at least 1, and need not be
// whole.
struct GammaTerm {
  double factor = 0;
  double count = 1;
};

// For chance_positive. With M(s) = product of (1 - factor * s)^-count, the sum's moment generating
// function, the chance is the integral of M(s) / s up a vertical line, over 2 pi i. On that line
// the integrand oscillates. So the line is bent into the path of steepest descent from the saddle
// point, along which g(s) = log(M(s) / s) is real and falls as g(saddle) - tau^2 / 2. What is left
// is a smooth function times a Gaussian in tau, on which the trapezoid rule converges
// geometrically.

using Complex = std::complex<double>;

struct Exponent {
  Complex value;  // g(s), with its imaginary part in -pi..pi.
  Complex slope;
};

Exponent exponent_at(const std::vector<GammaTerm>& terms, Complex s) {
  Exponent g{-std::log(s), -1.0 / s};
  Complex singles = 1;  // One logarithm of a product is far quicker than one for each factor.
  for (const auto& [factor, count] : terms) {
    const Complex base = 1.0 - factor * s;
    const double norm = std::norm(base);
    g.slope += count * factor / norm * std::conj(base);
    if (count != 1) {
      g.value -= count * Complex(std::log(norm) / 2, std::arg(base));
      continue;
    }
    singles *= base;
    if (std::norm(singles) > 1e100 || std::norm(singles) < 1e-100) {
      g.value -= std::log(singles);
      singles = 1;
    }
  }
  g.value -= std::log(singles);
  g.value.imag(std::remainder(g.value.imag(), 2 * std::numbers::pi));
  return g;
}

// The largest factor is 1, so g is convex on 0..1 and rises without bound at both ends.
double find_saddle(const std::vector<GammaTerm>& terms) {
  const auto scaled_slope = [&](double s) {
    if (s >= 1) return 1.0;
    double sum = -1;
    for (const auto& [factor, count] : terms) sum += count * factor * s / (1 - factor * s);
    return sum * (1 - s);
  };
  return find_root(scaled_slope, 0, 1, 1e-15);
}

// Moves `s` to where g is `level`, by Newton's method, and returns g's slope there.
Complex descend(const std::vector<GammaTerm>& terms, Complex& s, double level, double tolerance) {
  for (int step = 0;; ++step) {
    assert(step < 50 && s.imag() > 0);
    const Exponent g = exponent_at(terms, s);
    if (std::abs(g.value - level) <= tolerance) return g.slope;
    s -= (g.value - level) / g.slope;
  }
}

// The chance that the terms' sum is above 0, to about 1e-9. It takes time linear in the number of
// terms, whatever their counts, where Varsi's recurrence is quadratic in the sum of the counts.
double chance_positive(std::vector<GammaTerm> terms) {
  double largest = 0;
  double total_count = 0;
  for (const auto& [factor, count] : terms) {
    largest = std::max(largest, factor);
    total_count += count;
  }
  if (largest == 0) return 0;
  for (GammaTerm& term : terms) term.factor /= largest;

  const double saddle = find_saddle(terms);
  const double top = exponent_at(terms, saddle).value.real();
  constexpr double kNegligible = -60;
  if (top < kNegligible) return 0;
  double curvature = 1 / (saddle * saddle);
  for (const auto& [factor, count] : terms) {
    curvature += count * std::pow(factor / (1 - factor * saddle), 2);
  }

  constexpr double kStep = 0.25;
  constexpr int kSteps = 34;
  const double tolerance = 1e-10 + 1e-14 * total_count;  // Rounding grows with the counts.
  Complex s = saddle;
  Complex direction(0, 1 / std::sqrt(curvature));  // ds / dtau
  double sum = direction.imag() / 2;
  for (int i = 1; i <= kSteps; ++i) {
    const double tau = i * kStep;
    s += kStep * direction;
    direction = -tau / descend(terms, s, top - tau * tau / 2, tolerance);
    sum += std::exp(-tau * tau / 2) * direction.imag();
  }
  return std::exp(top) * sum * kStep / std::numbers::pi;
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
