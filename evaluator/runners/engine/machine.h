// The device and the memory that a run may use.
#pragma once

#include "engine/model/config.h"
#include "engine/policies/policy.h"
#include "evaluator/plan/engines.h"
#include "kernels/backend.h"

namespace kvstress {

// Refuses a device or SIMD target that this build or machine lacks, and a GPU that fails the quick
// self-test. With `auto`, `notice` hears which device was chosen and why.
std::unique_ptr<Backend> make_backend(const Execution& execution, const Notice& notice);
std::unique_ptr<Backend> make_untested_backend(const Execution& execution, const Notice& notice);

// For a finding, which has one field for what decides its bits: "avx2, through transformers ...".
std::string describe_arithmetic(const Backend& backend, const Execution& execution);
// Whether it multiplies 16-bit weights in their own type.
bool rounds_products(const Backend& backend, const Execution& execution);
// Says so if the CPU's bf16 products were asked for, and the weights are of another type.
void notice_idle_precision(const Backend& backend, const ModelWeights& weights,
                           const Notice& notice);

// Refuses a cache type that the device cannot hold.
void require_cache_type(const Backend& backend, const Policy& policy);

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

// Call it before the weights are loaded: the default limit is most of what is available now, on
// the GPU if there is one. `weight_bytes` are as stored.
MemoryPlan plan_memory(const Execution& execution, const Backend& backend, const ModelConfig& model,
                       int64_t weight_bytes, int longest_tokens);

}  // namespace kvstress
