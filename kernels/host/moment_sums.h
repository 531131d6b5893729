#pragma once

#include <span>
#include <vector>

#include "kernels/layer_cache.h"

namespace kvstress {

// The running mean and covariance of vectors. Sums are in double, as a query's mean can be far
// larger than its spread.
class MomentSums {
 public:
  explicit MomentSums(int size) : sums_(size), products_(size * (size + 1) / 2) {}

  void add(std::span<const float> vector);
  // All zeros before the first vector.
  QueryMoments moments() const;

 private:
  int count_ = 0;
  std::vector<double> sums_;
  std::vector<double> products_;  // The lower triangle, row by row.
};

}  // namespace kvstress
