#pragma once

#include <cmath>
#include <vector>

namespace kvstress {

// The largest difference, relative to the expected value where that is above 1. It is infinite for
// a NaN, for another length, and where there is nothing to compare.
template <typename Found, typename Expected>
double largest_error(const std::vector<Found>& found, const std::vector<Expected>& expected) {
  if (found.size() != expected.size() || found.empty()) return INFINITY;
  double largest = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    const double error = std::abs(found[i] - expected[i]) / std::fmax(1, std::abs(expected[i]));
    largest = std::isnan(error) ? INFINITY : std::fmax(largest, error);
  }
  return largest;
}

}  // namespace kvstress
