#pragma once

#include <span>
#include <vector>

#include "kernels/layer_cache.h"
#include "kernels/moment_count.h"

namespace kvstress {

// `sums` has those of the `size` components, then those of the lower triangle of their products,
// row by row. With no vector counted, the moments are zeros.
QueryMoments moments_of(std::span<const double> sums, size_t size, int count);

// The running mean and covariance of vectors. Sums are in double, as a query's mean can be far
// larger than its spread.
class MomentSums {
 public:
  explicit MomentSums(int size) : size_(size), sums_(moment_count(size)) {}

  void add(std::span<const float> vector);
  QueryMoments moments() const { return moments_of(sums_, size_, count_); }

 private:
  size_t size_;
  int count_ = 0;
  std::vector<double> sums_;
};

}  // namespace kvstress
