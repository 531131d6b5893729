// What cosines, lengths and distances of two vectors follow from.
#pragma once

#include <cmath>

namespace kvstress {

struct VectorSums {
  double first_length = 0;
  double second_length = 0;
  double product = 0;
  double distance = 0;

  VectorSums(const float* first, const float* second, int size) {
    for (int i = 0; i < size; ++i) {
      const double a = first[i];
      const double b = second[i];
      first_length += a * a;
      second_length += b * b;
      product += a * b;
      distance += (a - b) * (a - b);
    }
    first_length = std::sqrt(first_length);
    second_length = std::sqrt(second_length);
    distance = std::sqrt(distance);
  }

  // 0 where a vector is 0.
  double cosine() const { return product == 0 ? 0 : product / (first_length * second_length); }
};

}  // namespace kvstress
