// One warp's product of a 16×16 tile A and a 16×8 tile B of 16-bit numbers, added to C in f32: the
// PTX instruction mma.m16n8k16. With g = lane / 4 and t = 2 × (lane % 4), a lane holds
//
//   a[0]  A[g][t], A[g][t+1]
//   a[1]  A[g+8][t], A[g+8][t+1]
//   a[2]  A[g][t+8], A[g][t+9]
//   a[3]  A[g+8][t+8], A[g+8][t+9]
//   b0    B[t][g], B[t+1][g]
//   b1    B[t+8][g], B[t+9][g]
//   c     C[g][t], C[g][t+1], C[g+8][t], C[g+8][t+1]
//
// where the first of a pair is in the low half of its register.
#pragma once

#include "kernels/cuda/device/common.cuh"

#ifndef __CUDACC__
#include <emulated_mma.h>
#endif

namespace kvstress::cuda {

template <NumberType kType>
__device__ inline void multiply_tiles(const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                                      float (&c)[4]) {
#ifdef __CUDACC__
#define KVSTRESS_MMA(type)                                                       \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kType == NumberType::kF16) {
    KVSTRESS_MMA("f16");
  } else {
    KVSTRESS_MMA("bf16");
  }
#undef KVSTRESS_MMA
#else
  emulated_mma_m16n8k16(kType == NumberType::kF16, a, b0, b1, c);
#endif
}

template <NumberType kType>
__device__ inline uint32_t pair_of(float low, float high) {
  return narrow_to(kType, low) | uint32_t{narrow_to(kType, high)} << 16;
}

}  // namespace kvstress::cuda
