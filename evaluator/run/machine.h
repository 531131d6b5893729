// The device and the memory that a run may use.
#pragma once

#include "engine/model/config.h"
#include "evaluator/store/config.h"
#include "kernels/backend.h"

namespace kvstress {

// Refuses a device or SIMD target that this build or machine lacks.
std::unique_ptr<Backend> make_backend(const Execution& execution);

struct MemoryPlan {
  int64_t limit_bytes = 0;
  int64_t weight_bytes = 0;
  int64_t overhead_bytes = 0;

  int64_t cache_limit_bytes() const { return limit_bytes - weight_bytes - overhead_bytes; }
  // Throws, naming the least limit that would do, if caches of this size do not fit.
  void require(int64_t cache_bytes, std::string_view work) const;
};

// All but the weights and caches: the program, its data, activations and each thread's scratch.
int64_t overhead_bytes(const ModelConfig& model, int threads, int longest_tokens);

// Call it before the weights are loaded: the default limit is most of what is available now.
MemoryPlan plan_memory(const Execution& execution, int64_t weight_bytes, int64_t overhead_bytes);

}  // namespace kvstress
