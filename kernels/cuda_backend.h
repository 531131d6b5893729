// The CUDA back end. A build without nvcc has these functions too, and they say so.
#pragma once

#include <memory>

#include "kernels/backend.h"

namespace kvstress {

struct CudaOptions {
  int device = 0;
  // Widen all weights to f32 and keep off the tensor cores, to compare with the CPU. Otherwise
  // 16-bit weights are multiplied in their own type, with sums in f32.
  bool all_f32 = false;
};

// Throws an Error that says what was needed and what was found.
std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options = {});

}  // namespace kvstress
