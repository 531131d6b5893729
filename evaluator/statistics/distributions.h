// What the intervals need of Boost.Math, which is slow to compile and so stays in one file.
#pragma once

#include <functional>

namespace kvstress {

// The chance that each side of a 95% interval misses.
constexpr double kTail = 0.025;

double beta_quantile(double a, double b, double probability);
double student_quantile(double degrees_of_freedom, double probability);
// P[Binomial(trials, 1/2) <= successes], for fewer successes than trials.
double fair_coin_cdf(int successes, int trials);

// The root of a function that is negative at `low` and positive at `high`.
double find_root(const std::function<double(double)>& function, double low, double high,
                 double tolerance);

}  // namespace kvstress
