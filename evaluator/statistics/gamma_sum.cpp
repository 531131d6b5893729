// With M(s) = product of (1 - factor * s)^-count, the sum's moment generating function, the chance
// is the integral of M(s) / s up a vertical line, over 2 pi i. On that line the integrand
// oscillates. So the line is bent into the path of steepest descent from the saddle point, along
// which g(s) = log(M(s) / s) is real and falls as g(saddle) - tau^2 / 2. What is left is a smooth
// function times a Gaussian in tau, on which the trapezoid rule converges geometrically.
#include "evaluator/statistics/gamma_sum.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <complex>
#include <numbers>

#include "evaluator/statistics/distributions.h"

namespace kvstress {
namespace {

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

}  // namespace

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

}  // namespace kvstress
