// A head's entries in the model's own basis, whatever their number type, and which a query sees.
#pragma once

#include "kernels/cuda/device/stored.cuh"

namespace kvstress::cuda {

__device__ inline int64_t vote_index(const HeadView& head, int slot, int ballot) {
  return int64_t{slot} * head.ballots + ballot;
}

// A component of a rotated head that is moved by `distance` positions. read(i) gives component i.
template <typename Read>
__device__ inline float shifted(RotaryRows rotary, int distance, int component, const Read& read) {
  if (distance == 0 || component >= 2 * rotary.pairs) return read(component);
  const bool is_first = component < rotary.pairs;
  const int pair = is_first ? component : component - rotary.pairs;
  const float* angles = rotary.table + int64_t{2} * rotary.pairs * abs(distance);
  const float sine =
      (distance < 0) == is_first ? angles[rotary.pairs + pair] : -angles[rotary.pairs + pair];
  return read(component) * angles[pair] + read(is_first ? pair + rotary.pairs : pair) * sine;
}

// Re-indexing moves whatever stands at `position`, in or just after `slot`, past the later gaps.
__device__ inline int distance_to_slot(const HeadView& head, int slot, int position) {
  return head.reindex && slot >= 0 ? head.tokens_seen - head.entries + slot - position : 0;
}

__device__ inline float key_moved_by(const HeadView& head, int slot, int component, int distance) {
  return shifted(head.rotary, distance, component,
                 [&](int i) { return number_at(head, head.keys, slot, i); });
}

// As attention reads it.
__device__ inline float key_at(const HeadView& head, int slot, int component) {
  return key_moved_by(head, slot, component,
                      head.reindex ? distance_to_slot(head, slot, head.positions[slot]) : 0);
}

__device__ inline float value_at(const HeadView& head, int slot, int component) {
  return number_at(head, head.values, slot, component);
}

// The key up to a rotation that all of the head's keys share, which spares undoing that.
__device__ inline float key_in_some_basis(const HeadView& head, int slot, int component) {
  if (head.reindex || !head.keys.is_rotated) return key_at(head, slot, component);
  return stored_number(head, head.keys, slot, component) * head.keys.format->length_factor;
}

__device__ inline float key_norm(const HeadView& head, int slot) {
  float squares = 0;
#pragma unroll 1
  for (int i = 0; i < head.head_dim; ++i) {
    const float component = key_in_some_basis(head, slot, i);
    squares += component * component;
  }
  return sqrtf(squares);
}

// A whole warp puts a vector into `to`, its own shared memory, and moves it by `distance`
// positions. Without a barrier, a lane may then read only every kWarp-th component from its own on.
__device__ inline void spread_entry(const HeadView& head, const HalfView& half, int slot,
                                    int distance, float* to) {
  const auto stored = [&](int i) { return stored_number(head, half, slot, i); };
#pragma unroll 1
  for (int i = this_lane(); i < head.head_dim; i += kWarp)
    to[i] = shifted(head.rotary, half.is_rotated ? 0 : distance, i, stored);
  if (!half.is_rotated) return;
  turn_vector(*half.format, Turn::kBack, to);
  const auto turned = [&](int i) { return to[i]; };
#pragma unroll 1
  for (int pair = this_lane(); pair < head.rotary.pairs; pair += kWarp) {
    const float first = shifted(head.rotary, distance, pair, turned);
    to[pair + head.rotary.pairs] = shifted(head.rotary, distance, pair + head.rotary.pairs, turned);
    to[pair] = first;
  }
  __syncwarp();
}

// The same between barriers. For a rotated type it costs far less than a component at a time.
__device__ inline void read_entry(const HeadView& head, EntryPart part, int slot, float* to) {
  const int position = head.positions[slot];
  __syncwarp();
  if (part == EntryPart::kValues) {
    spread_entry(head, head.values, slot, 0, to);
  } else {
    spread_entry(head, head.keys, slot,
                 part == EntryPart::kKeys ? distance_to_slot(head, slot, position) : -position, to);
  }
  __syncwarp();
}

// How many entries come no later than `position`.
__device__ inline int slots_up_to(const HeadView& head, int position) {
  // No more entries than tokens come later, so there is little to search for a recent position.
  int low = head.entries - min(head.entries, head.tokens_seen - 1 - position);
  for (int high = head.entries; low < high;) {
    const int middle = low + (high - low) / 2;
    if (head.positions[middle] <= position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

__device__ inline bool can_see(const QueryRun& run, int position, int held_position) {
  return held_position <= position && position - held_position < run.window;
}

}  // namespace kvstress::cuda
