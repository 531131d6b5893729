// Reading and writing the entries of a head, in any of the cache's types.
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/device/common.cuh"

namespace kvstress::cuda {

__device__ inline bool is_fp8(FloatType type) {
  return type == FloatType::kFp8E4m3 || type == FloatType::kFp8E5m2;
}

__device__ inline NumberType wide_type(FloatType type) {
  return type == FloatType::kF32   ? NumberType::kF32
         : type == FloatType::kF16 ? NumberType::kF16
                                   : NumberType::kBf16;
}

__device__ inline __nv_fp8_interpretation_t fp8_type(FloatType type) {
  return type == FloatType::kFp8E4m3 ? __NV_E4M3 : __NV_E5M2;
}

__device__ inline int64_t index_of(const HeadView& head, int slot, int component) {
  return int64_t{slot} * padded_dim(head.head_dim) + component;
}

__device__ inline int64_t vote_index(const HeadView& head, int slot, int ballot) {
  return int64_t{slot} * head.ballots + ballot;
}

__device__ inline float widen_fp8(const HeadView& head, __nv_fp8_storage_t code) {
  return widen_from(NumberType::kF16, __nv_cvt_fp8_to_halfraw(code, fp8_type(head.type)).x) *
         head.kv_scale;
}

// `half` is the head's keys or its values.
__device__ inline float load_entry(const HeadView& head, const void* half, int slot,
                                   int component) {
  const int64_t index = index_of(head, slot, component);
  if (!is_fp8(head.type)) return load_number(half, wide_type(head.type), index);
  return widen_fp8(head, static_cast<const __nv_fp8_storage_t*>(half)[index]);
}

__device__ inline void store_entry(const HeadView& head, void* half, int slot, int component,
                                   float value) {
  const int64_t index = index_of(head, slot, component);
  if (!is_fp8(head.type)) return store_number(half, wide_type(head.type), index, value);
  // Saturating an infinity would hide a fault in the model.
  const float scaled = fabsf(value) <= FLT_MAX ? value / head.kv_scale : NAN;
  static_cast<__nv_fp8_storage_t*>(half)[index] =
      __nv_cvt_float_to_fp8(scaled, __NV_SATFINITE, fp8_type(head.type));
}

// Attention reads four neighbouring components with one load. Fetching is apart from widening, so
// that a thread can have several loads under way before it needs the first.
struct alignas(16) StoredFour {
  uint32_t words[4];  // As many of them as the type fills.
};
struct alignas(16) Four {
  float at[4];
};

// `component` is a multiple of 4. Past the head's size, and from slot `end` on, it gives zeros.
__device__ inline StoredFour fetch_four(const HeadView& head, const void* half, int slot, int end,
                                        int component) {
  if (slot >= end || component >= head.head_dim) return {};
  const int64_t index = index_of(head, slot, component) >> 2;
  if (head.type == FloatType::kF32) return static_cast<const StoredFour*>(half)[index];
  if (is_fp8(head.type)) return {{static_cast<const uint32_t*>(half)[index]}};
  const uint64_t both = static_cast<const uint64_t*>(half)[index];
  return {{static_cast<uint32_t>(both), static_cast<uint32_t>(both >> 32)}};
}

__device__ inline Four widen_four(const HeadView& head, const StoredFour& stored) {
  const auto each = [](const auto& widen) {
    return Four{{widen(0), widen(1), widen(2), widen(3)}};
  };
  const auto bits = [&](int i) { return static_cast<uint16_t>(stored.words[i / 2] >> i % 2 * 16); };
  switch (head.type) {
    case FloatType::kF32:
      return each([&](int i) { return __uint_as_float(stored.words[i]); });
    case FloatType::kF16:
      return each([&](int i) { return widen_from(NumberType::kF16, bits(i)); });
    case FloatType::kBf16:
      return each([&](int i) { return widen_from(NumberType::kBf16, bits(i)); });
    default:
      return each([&](int i) { return widen_fp8(head, stored.words[0] >> 8 * i & 0xFF); });
  }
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
                 [&](int i) { return load_entry(head, head.keys, slot, i); });
}

// As attention reads it.
__device__ inline float key_at(const HeadView& head, int slot, int component) {
  return key_moved_by(head, slot, component,
                      head.reindex ? distance_to_slot(head, slot, head.positions[slot]) : 0);
}

__device__ inline float value_at(const HeadView& head, int slot, int component) {
  return load_entry(head, head.values, slot, component);
}

// A whole warp puts an entry's head_dim numbers into `to`, which is its own shared memory.
__device__ inline void read_entry(const HeadView& head, EntryPart part, int slot, float* to) {
  __syncwarp();
  for (int i = this_lane(); i < head.head_dim; i += kWarp) {
    to[i] = part == EntryPart::kValues ? value_at(head, slot, i)
            : part == EntryPart::kKeys ? key_at(head, slot, i)
                                       : key_moved_by(head, slot, i, -head.positions[slot]);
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
