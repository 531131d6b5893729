// A layer's entries on the host, in the order of their positions, from any back end.
#pragma once

#include "engine/policies/python/function.h"

namespace kvstress {

// All heads must hold equally many entries. Arrays are [head][entry], and then any components.
class OrderedLayer {
 public:
  // Brings `state` up to date: evicted entries leave it, and new ones get `width` zeros.
  OrderedLayer(const LayerView& layer, EntryState& state, int width);

  int entries() const { return entries_; }
  int new_entries() const { return new_entries_; }

  // Of the last `count` entries: either all of them, or the new ones.
  HostArray positions(int count) const;
  HostArray tokens(int count) const;
  HostArray part(const char* name, EntryPart part, int count) const;

  HostArray attention_sums() const;
  HostArray state() const;
  // [token][query head][component]. If keys are re-indexed, the queries move with them.
  HostArray queries(int most, bool reindexed) const;

  // Overwrites the state of each head's last entries, as many as there are values for.
  void set_state(std::span<const float> values);
  // The inverse of the ordering. `scores_of(head)` has one for each entry.
  Scores upload(const std::function<const float*(int)>& scores_of) const;

 private:
  void follow(int head);

  const LayerView& layer_;
  EntryState& state_;
  int width_;
  int heads_;
  int entries_;
  int new_entries_;
  std::vector<std::vector<int>> slots_;  // [head][entry]
};

}  // namespace kvstress
