// The newest token and some that follow it, for a function that scores each entry by itself.
#pragma once

#include "engine/policies/python/function.h"

namespace kvstress {

// How far a block reaches depends on batching, and a matrix product may round by its shape. So a
// tile has one shape, a position has one place in it, and the places left over hold repeats.
class AheadTile {
 public:
  explicit AheadTile(const LayerView& layer);

  // As an f32 cache will hold them.
  std::vector<HostArray> arrays(const PythonInputs& inputs) const;
  // From the function's scores, [head][place], into EntryState::Head::ahead.
  void keep_scores(std::span<const float> scores, EntryState& state) const;

 private:
  static constexpr int kPlaces = 32;

  int row_at(int place) const { return std::clamp(place - first_place_, 0, count_ - 1); }
  HostArray part(const char* name, EntryPart part) const;

  const LayerView& layer_;
  int first_position_;
  int first_place_;
  int count_;
};

}  // namespace kvstress
