// What the kernels share: launching, number types, reductions, and reading a cache's entries.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <cfloat>
#include <cmath>

#include "kernels/cuda/launches.h"

namespace kvstress::cuda {

constexpr int kWarp = 32;
constexpr int kThreads = 128;  // In every block.
constexpr int kWarps = kThreads / kWarp;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

// An empty grid is an error to CUDA, and no work to us.
template <typename... Parameters, typename... Arguments>
void launch(cudaStream_t stream, dim3 grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(kThreads);
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

// For kernels with a thread an element: x counts rows, as only it may exceed 65,535.
inline dim3 grid_over(int rows, int width) {
  return {static_cast<unsigned>(rows), static_cast<unsigned>(ceil_div(width, kThreads))};
}
__device__ inline int this_row() { return static_cast<int>(blockIdx.x); }
__device__ inline int this_column() {
  return static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
}
__device__ inline int this_thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int this_lane() { return this_thread() % kWarp; }
__device__ inline int this_warp() { return this_thread() / kWarp; }

__device__ inline uint16_t narrow_to(NumberType type, float value) {
  return type == NumberType::kF16 ? __half_as_ushort(__float2half_rn(value))
                                  : __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

__device__ inline float widen_from(NumberType type, uint16_t bits) {
  return type == NumberType::kF16 ? __half2float(__ushort_as_half(bits))
                                  : __bfloat162float(__ushort_as_bfloat16(bits));
}

__device__ inline float rounded_to(NumberType type, float value) {
  return type == NumberType::kF32 ? value : widen_from(type, narrow_to(type, value));
}

__device__ inline float load_number(const void* data, NumberType type, int64_t index) {
  if (type == NumberType::kF32) return static_cast<const float*>(data)[index];
  return widen_from(type, static_cast<const uint16_t*>(data)[index]);
}

__device__ inline void store_number(void* data, NumberType type, int64_t index, float value) {
  if (type == NumberType::kF32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<uint16_t*>(data)[index] = narrow_to(type, value);
  }
}

__device__ inline bool is_fp8(KvType type) {
  return type == KvType::kFp8E4m3 || type == KvType::kFp8E5m2;
}

__device__ inline NumberType wide_type(KvType type) {
  return type == KvType::kF32   ? NumberType::kF32
         : type == KvType::kF16 ? NumberType::kF16
                                : NumberType::kBf16;
}

__device__ inline __nv_fp8_interpretation_t fp8_type(KvType type) {
  return type == KvType::kFp8E4m3 ? __NV_E4M3 : __NV_E5M2;
}

// `half` is the head's keys or its values.
__device__ inline float load_entry(const HeadView& head, const void* half, int slot,
                                   int component) {
  const int64_t index = int64_t{slot} * head.head_dim + component;
  if (!is_fp8(head.type)) return load_number(half, wide_type(head.type), index);
  const __nv_fp8_storage_t code = static_cast<const __nv_fp8_storage_t*>(half)[index];
  return widen_from(NumberType::kF16, __nv_cvt_fp8_to_halfraw(code, fp8_type(head.type)).x) *
         head.kv_scale;
}

__device__ inline void store_entry(const HeadView& head, void* half, int slot, int component,
                                   float value) {
  const int64_t index = int64_t{slot} * head.head_dim + component;
  if (!is_fp8(head.type)) return store_number(half, wide_type(head.type), index, value);
  // Saturating an infinity would hide a fault in the model.
  const float scaled = fabsf(value) <= FLT_MAX ? value / head.kv_scale : NAN;
  static_cast<__nv_fp8_storage_t*>(half)[index] =
      __nv_cvt_float_to_fp8(scaled, __NV_SATFINITE, fp8_type(head.type));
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

// How many entries come no later than `position`.
__device__ inline int slots_up_to(const HeadView& head, int position) {
  int low = 0;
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

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};
struct Highest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Over each run of `lanes` lanes. The whole warp must call it, and every lane gets its result.
template <typename Combine>
__device__ inline float reduce_lanes(float value, Combine combine, int lanes = kWarp) {
  for (int mask = lanes / 2; mask > 0; mask /= 2)
    value = combine(value, __shfl_xor_sync(kAllLanes, value, mask));
  return value;
}

// The whole block must call it, and every thread gets the result.
template <typename Combine>
__device__ inline float reduce_block(float value, Combine combine) {
  __shared__ float of_warp[kWarps];
  value = reduce_lanes(value, combine);
  __syncthreads();  // An earlier reduction may still be reading.
  if (this_lane() == 0) of_warp[this_warp()] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < kWarps; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

}  // namespace kvstress::cuda
