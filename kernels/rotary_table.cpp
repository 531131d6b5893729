#include "kernels/rotary_table.h"

#include <bit>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "common/rng.h"

namespace kvstress {

RotaryTable::RotaryTable(std::vector<float> frequencies) : frequencies_(std::move(frequencies)) {
  for (const float frequency : frequencies_)
    id_ = Rng(id_).derive(std::bit_cast<uint32_t>(frequency)).next();
}

void RotaryTable::reserve(int positions) {
  const size_t count = frequencies_.size();
  const size_t made = table_.size() / (2 * count);
  if (made >= static_cast<size_t>(positions)) return;
  table_.resize(2 * count * positions);
  for (size_t position = made; position < static_cast<size_t>(positions); ++position) {
    for (size_t i = 0; i < count; ++i) {
      // The angle is rounded to f32 on purpose: models were trained with that rounding.
      const double angle = static_cast<float>(position) * frequencies_[i];
      table_[2 * count * position + i] = static_cast<float>(std::cos(angle));
      table_[2 * count * position + count + i] = static_cast<float>(std::sin(angle));
    }
  }
}

void RotaryTable::shift(float* head, int stride, int distance) const {
  if (distance == 0) return;
  const int count = pairs();
  const float* cosines = row(std::abs(distance));
  const float direction = distance < 0 ? -1.0F : 1.0F;
  for (int i = 0; i < count; ++i) {
    const float sine = direction * cosines[count + i];
    const float x = head[i * stride];
    const float y = head[(count + i) * stride];
    head[i * stride] = x * cosines[i] - y * sine;
    head[(count + i) * stride] = y * cosines[i] + x * sine;
  }
}

}  // namespace kvstress
