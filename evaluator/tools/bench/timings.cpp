#include "evaluator/tools/bench/timings.h"

#include <algorithm>
#include <chrono>

#include "evaluator/statistics/distributions.h"

namespace kvstress {

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Interval median_interval(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  const auto n = static_cast<int>(values.size());
  Interval interval{(values[(n - 1) / 2] + values[n / 2]) / 2, -kInfinity, kInfinity};
  for (int below = 0; fair_coin_cdf(below, n) <= kTail; ++below) {
    interval.low = values[below];
    interval.high = values[n - 1 - below];
  }
  return interval;
}

}  // namespace kvstress
