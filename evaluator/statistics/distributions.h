// The distributions behind the intervals. Boost.Math is slow to compile, and so stays in one file.
#pragma once

#include <functional>
#include <span>

#include "records/run.h"

namespace kvstress {

// The chance that each side of a 95% interval misses.
constexpr double kTail = 0.025;

double beta_quantile(double a, double b, double probability);
// P[Binomial(trials, 1/2) <= successes], for fewer successes than trials.
double fair_coin_cdf(int successes, int trials);

// The root of a function that is negative at `low` and positive at `high`.
double find_root(const std::function<double(double)>& function, double low, double high,
                 double tolerance);

// Of a mean, from each value's distance to it. There are at least two.
double standard_error_of(std::span<const double> residuals);
// Student's t interval. Each end misses with the chance `tail`. One residual leaves both unbounded.
Interval student_interval(double mean, std::span<const double> residuals, double tail = kTail);
// The plain mean, with its 95% interval. `values` is not empty.
Interval student_mean(std::span<const double> values);

}  // namespace kvstress
