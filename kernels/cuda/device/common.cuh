// What the kernels share: launching, number types and reductions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cfloat>
#include <cmath>

#include "kernels/cuda/launches.h"

namespace kvstress::cuda {

constexpr int kWarp = 32;
constexpr int kThreads = 128;  // In every block.
constexpr int kWarps = kThreads / kWarp;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

inline cudaLaunchConfig_t launch_config(cudaStream_t stream, dim3 grid) {
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(kThreads);
  config.stream = stream;
  return config;
}

// An empty grid is an error to CUDA, and no work to us.
template <typename... Parameters, typename... Arguments>
void launch(cudaStream_t stream, dim3 grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  const cudaLaunchConfig_t config = launch_config(stream, grid);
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
