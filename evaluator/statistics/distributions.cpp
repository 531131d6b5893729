#include "evaluator/statistics/distributions.h"

#include <boost/math/special_functions/beta.hpp>
#include <boost/math/tools/toms748_solve.hpp>

#include <cmath>
#include <numeric>
#include <vector>

namespace kvstress {
namespace {

// Everything follows from the incomplete beta function. Boost's own quantiles, and its promotion to
// long double, would triple this file's compile time.
double beta_cdf(double a, double b, double x) {
  namespace policies = boost::math::policies;
  return boost::math::ibeta(a, b, x, policies::make_policy(policies::promote_double<false>()));
}

double student_quantile(double degrees_of_freedom, double probability) {
  // t^2 / (t^2 + degrees) is Beta(1/2, degrees/2).
  const double x = beta_quantile(0.5, degrees_of_freedom / 2, std::abs(2 * probability - 1));
  return std::copysign(std::sqrt(degrees_of_freedom * x / (1 - x)), probability - 0.5);
}

}  // namespace

double beta_quantile(double a, double b, double probability) {
  return find_root([&](double x) { return beta_cdf(a, b, x) - probability; }, 0, 1, 1e-15);
}

double fair_coin_cdf(int successes, int trials) {
  return beta_cdf(trials - successes, successes + 1, 0.5);
}

double find_root(const std::function<double(double)>& function, double low, double high,
                 double tolerance) {
  boost::uintmax_t most_steps = 200;
  const auto [left, right] = boost::math::tools::toms748_solve(
      function, low, high, [&](double a, double b) { return b - a <= tolerance; }, most_steps);
  return (left + right) / 2;
}

double standard_error_of(std::span<const double> residuals) {
  double squares = 0;
  for (const double residual : residuals) squares += residual * residual;
  const auto n = static_cast<double>(residuals.size());
  return std::sqrt(squares / (n - 1) / n);
}

Interval student_interval(double mean, std::span<const double> residuals, double tail) {
  if (residuals.size() < 2) return {mean, -kInfinity, kInfinity};
  const double half =
      student_quantile(residuals.size() - 1, 1 - tail) * standard_error_of(residuals);
  return {mean, mean - half, mean + half};
}

Interval student_mean(std::span<const double> values) {
  const double mean =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  std::vector<double> residuals(values.begin(), values.end());
  for (double& residual : residuals) residual -= mean;
  return student_interval(mean, residuals);
}

}  // namespace kvstress
