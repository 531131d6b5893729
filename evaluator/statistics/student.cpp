#include "evaluator/statistics/student.h"

#include <cmath>
#include <numeric>
#include <vector>

namespace kvstress {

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
