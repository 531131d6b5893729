// The arithmetic that scorers share on the host. A matrix is its rows, one after another.
#pragma once

#include <complex>
#include <span>
#include <vector>

#include "engine/policies/matrix.h"

namespace kvstress {

void softmax(std::span<float> logits);

// Over `width` neighbours. Beyond the ends stand zeros.
std::vector<float> pool(std::span<const float> values, Pooling pooling, int width);

// The mean rotation of one rotary pair over `count` positions from `first` on.
std::complex<double> mean_turn(double frequency, int first, int count);
// Multiplies a pair of a vector whose components are `stride` floats apart.
void turn_pair(float* vector, int stride, int pair, int pairs, std::complex<double> turn);

// For each row x of X: xᵀ(XᵀX + ridge·I)⁻¹x. Before that, the rows may be centred, in place, and
// taken along some directions.
struct LeverageRule {
  double ridge = 1;
  bool centres = false;
  std::vector<double> directions;
};
std::vector<float> leverages(const Matrix& rows, const LeverageRule& rule);

}  // namespace kvstress
