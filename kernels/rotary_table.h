#pragma once

#include <cstdint>
#include <vector>

namespace kvstress {

// The cosines and sines of rotary positions. Component i of a head pairs with i + pairs().
class RotaryTable {
 public:
  explicit RotaryTable(std::vector<float> frequencies);

  int pairs() const { return static_cast<int>(frequencies_.size()); }
  float frequency(int pair) const { return frequencies_[pair]; }
  int positions() const { return static_cast<int>(table_.size()) / (2 * pairs()); }
  // Tables with the same id have the same rows.
  uint64_t id() const { return id_; }
  // Makes the rows of positions below `positions`. Not safe while kernels run.
  void reserve(int positions);
  // pairs() cosines, then pairs() sines.
  const float* row(int position) const { return &table_[2 * frequencies_.size() * position]; }

  // Moves an already rotated head by `distance` positions, either way. Its components are `stride`
  // floats apart. A distance of zero changes no bit.
  void shift(float* head, int stride, int distance) const;

 private:
  std::vector<float> frequencies_;
  uint64_t id_ = 0;
  std::vector<float> table_;
};

}  // namespace kvstress
