#include "kernels/host/moment_sums.h"

namespace kvstress {

void MomentSums::add(std::span<const float> vector) {
  thread_local std::vector<double> widened;
  widened.assign(vector.begin(), vector.end());
  const double* __restrict x = widened.data();
  double* __restrict row = sums_.data() + size_;
  ++count_;
  for (size_t i = 0; i < vector.size(); row += ++i) {
    sums_[i] += x[i];
    for (size_t j = 0; j <= i; ++j) row[j] += x[i] * x[j];
  }
}

QueryMoments moments_of(std::span<const double> sums, size_t size, int count) {
  count = std::max(count, 1);
  QueryMoments moments{std::vector<float>(size), std::vector<float>(size * size)};
  const double* product = sums.data() + size;
  for (size_t i = 0; i < size; ++i) {
    moments.mean[i] = static_cast<float>(sums[i] / count);
    for (size_t j = 0; j <= i; ++j) {
      moments.covariance[i * size + j] = moments.covariance[j * size + i] =
          static_cast<float>((*product++ - sums[i] * sums[j] / count) / count);
    }
  }
  return moments;
}

}  // namespace kvstress
