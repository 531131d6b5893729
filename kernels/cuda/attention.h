#pragma once

#include "kernels/cuda/gpu.h"

namespace kvstress::cuda {

// Chooses each run's kernel, gives it scratch memory and queues it. A run goes to the tensor cores
// if its product type has 16 bits and it is large enough; any other is computed in f32. No two
// runs may add to the same totals.
void run_attention(Gpu& gpu, std::vector<QueryRun> runs);

}  // namespace kvstress::cuda
