#pragma once

namespace kvstress {

// The sums that give the mean and covariance of vectors of `size` components: one a component, and
// one for each product in the lower triangle.
constexpr int moment_count(int size) { return size * (size + 3) / 2; }

}  // namespace kvstress
