#include "evaluator/run/machine.h"

#include "common/error.h"
#include "common/lists.h"
#include "common/resources.h"
#include "common/text.h"
#include "engine/forward/forward_pass.h"
#include "kernels/cpu/attention.h"

namespace kvstress {

std::unique_ptr<Backend> make_backend(const Execution& execution) {
  const std::string& device = execution.device;
  if (device == "cuda" || device.starts_with("cuda:")) {
    throw Error("--device {}: this build has no CUDA back end; use --device cpu", device);
  }
  if (device != "auto" && device != "cpu") {
    throw Error("--device must be one of auto, cpu, cuda, not \"{}\"", device);
  }
  const std::string simd = execution.simd == "auto" ? "" : execution.simd;
  if (const auto targets = simd_targets(); !simd.empty() && !holds(targets, simd)) {
    throw Error("--simd {}: the targets of this machine and build are: {}", simd,
                join(targets, ", "));
  }
  return make_cpu_backend({.threads = execution.threads, .simd = simd});
}

void MemoryPlan::require(int64_t cache_bytes, std::string_view work) const {
  if (cache_bytes <= cache_limit_bytes()) return;
  const auto size = [](int64_t bytes) { return format_bytes(static_cast<double>(bytes)); };
  const int64_t least_mib = ((weight_bytes + overhead_bytes + cache_bytes) >> 20) + 1;
  throw Error(
      "{} does not fit in the memory limit of {}: the weights take {}, the caches at "
      "least {}, and the rest up to {}. It needs --memory-limit {}M or more",
      work, size(limit_bytes), size(weight_bytes), size(cache_bytes), size(overhead_bytes),
      least_mib);
}

int64_t overhead_bytes(const ModelConfig& model, int threads, int longest_tokens) {
  constexpr int64_t kProgramAndDataBytes = int64_t{200} << 20;
  constexpr int64_t kLeastBytes = int64_t{300} << 20;
  const AttentionShape shape = attention_shape(model, 0, nullptr);
  const int64_t floats_per_token =
      2 * (model.hidden_size + shape.query_width() + shape.kv_width()) + model.embedding_size +
      (model.gated_mlp ? 2 : 1) * model.mlp_size;
  // Perplexity holds the logits of `full` beside a cell's.
  const int64_t floats =
      kBlockTokens * floats_per_token + int64_t{2} * kLogitRows * model.vocab_size;
  return std::max(kLeastBytes, kProgramAndDataBytes + int64_t{sizeof(float)} * floats +
                                   threads * attention_scratch_bytes(shape, longest_tokens));
}

MemoryPlan plan_memory(const Execution& execution, int64_t weight_bytes, int64_t overhead_bytes) {
  constexpr int kDefaultPercent = 85;
  return {execution.memory_limit_bytes.value_or(available_memory_bytes() / 100 * kDefaultPercent),
          weight_bytes, overhead_bytes};
}

}  // namespace kvstress
