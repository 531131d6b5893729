#include "engine/policies/host_math.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace kvstress {
namespace {

// left·rightᵀ
std::vector<double> product_of(std::span<const double> left, std::span<const double> right,
                               size_t width) {
  std::vector<double> product;
  product.reserve(left.size() / width * (right.size() / width));
  for (auto x = left.begin(); x < left.end(); x += static_cast<ptrdiff_t>(width)) {
    for (size_t first = 0; first < right.size(); first += width)
      product.push_back(std::inner_product(&right[first], &right[first] + width, x, 0.0));
  }
  return product;
}

// XᵀX, in double: beside that of a long text, f32 would lose the ridge.
std::vector<double> gram_of(const Matrix& rows, bool centres) {
  const size_t size = rows.width();
  const std::vector<double> sums = rows.backend().algebra().moment_sums(rows.rows());
  std::vector<double> gram(size * size);
  std::vector<float> mean(size);
  for (size_t i = 0, next = size; i < size; ++i) {
    const double own = centres ? sums[i] / rows.count() : 0;
    mean[i] = static_cast<float>(own);
    for (size_t j = 0; j <= i; ++j)
      gram[i * size + j] = gram[j * size + i] = sums[next++] - own * sums[j];
  }
  if (centres) rows -= Matrix(rows.backend(), mean);
  return gram;
}

}  // namespace

void softmax(std::span<float> logits) {
  if (logits.empty()) return;
  const float highest = std::ranges::max(logits);
  double total = 0;
  for (float& logit : logits) total += logit = std::exp(logit - highest);
  for (float& share : logits) share /= static_cast<float>(total);
}

std::vector<float> pool(std::span<const float> values, Pooling pooling, int width) {
  const int count = static_cast<int>(values.size());
  std::vector<float> pooled(count);
  for (int centre = 0; centre < count; ++centre) {
    float& own = pooled[centre];
    for (int i = std::max(0, centre - width / 2); i < std::min(count, centre + width / 2 + 1); ++i)
      own = pooling == Pooling::kMax ? std::max(own, values[i]) : own + values[i];
    if (pooling == Pooling::kMean) own /= static_cast<float>(width);
  }
  return pooled;
}

// The mean of a geometric series of turns: the middle turn, shortened.
std::complex<double> mean_turn(double frequency, int first, int count) {
  const double length =
      frequency == 0 ? 1 : std::sin(count * frequency / 2) / (count * std::sin(frequency / 2));
  const double angle = frequency * (first + (count - 1) / 2.0);
  return {length * std::cos(angle), length * std::sin(angle)};
}

void turn_pair(float* vector, int stride, int pair, int pairs, std::complex<double> turn) {
  const auto cosine = static_cast<float>(turn.real());
  const auto sine = static_cast<float>(turn.imag());
  float& x = vector[pair * stride];
  float& y = vector[(pair + pairs) * stride];
  y = std::exchange(x, x * cosine - y * sine) * sine + y * cosine;
}

// With Cholesky's factor L of the matrix, and the directions D, that is ‖L⁻¹Dx‖².
std::vector<float> leverages(const Matrix& rows, const LeverageRule& rule) {
  const size_t size = rows.width();
  std::vector<double> factor = gram_of(rows, rule.centres);
  std::vector<double> solved = rule.directions;
  if (solved.empty()) {
    solved.resize(size * size);
    for (size_t i = 0; i < size; ++i) solved[i * size + i] = 1;
  } else {
    factor = product_of(product_of(solved, factor, size), solved, size);
  }
  const size_t count = solved.size() / size;
  for (size_t i = 0; i < count; ++i) {
    double* row = &factor[i * count];
    for (size_t j = 0; j <= i; ++j) {
      const double rest = row[j] - std::inner_product(row, row + j, &factor[j * count], 0.0);
      row[j] = j < i ? rest / factor[j * count + j] : std::sqrt(rule.ridge + std::max(0.0, rest));
    }
    const std::span own(&solved[i * size], size);
    for (size_t j = 0; j < i; ++j) {
      for (size_t k = 0; k < size; ++k) own[k] -= row[j] * solved[j * size + k];
    }
    for (double& number : own) number /= row[i];
  }
  const Matrix whitening(rows.backend(), std::vector<float>(solved.begin(), solved.end()),
                         static_cast<int>(count));
  const Matrix lengths =
      rows.reduced_products(*rows.backend().pack_rows(whitening.rows()), 0, Reduction::kL2);
  return (lengths *= lengths).download();
}

}  // namespace kvstress
