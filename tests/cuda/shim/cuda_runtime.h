// Stands in for NVIDIA's header, so that the kernels' own source compiles for the host. Blocks run
// one after another, and the threads of a block as fibres: see blocks.cpp.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <functional>

#define __global__
#define __device__
#define __grid_constant__
#define __noinline__
#define __launch_bounds__(threads)
// As on a GPU, a block finds whatever the last one left.
#define __shared__ static

struct dim3 {
  dim3(unsigned first = 1, unsigned second = 1, unsigned third = 1)
      : x(first), y(second), z(third) {}
  unsigned x, y, z;
};

enum cudaLaunchAttributeID { cudaLaunchAttributeIgnore, cudaLaunchAttributeCooperative };

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    int cooperative;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

extern dim3 gridDim;
extern dim3 blockIdx;
extern dim3 threadIdx;

using std::abs;
using std::min;

void __syncthreads();
void __syncwarp();
float __shfl_xor_sync(unsigned lanes, float value, int lane_mask);
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline void atomicAdd(int* counter, int amount) { *counter += amount; }
inline void atomicAdd(unsigned* counter, unsigned amount) { *counter += amount; }

template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel /*kernel*/,
                                                          int /*threads*/, size_t /*shared*/) {
  *blocks = 1;
  return cudaSuccess;
}

cudaError_t emulate_launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer takes its own size here.
  static_assert((sizeof(Parameters) + ...) <= 32764 - 8 * sizeof...(Parameters),
                "too large a kernel's arguments");
  return emulate_launch(*config, [&] { kernel(arguments...); });
}
