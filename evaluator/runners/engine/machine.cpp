#include "evaluator/runners/engine/machine.h"

#include "common/error.h"
#include "common/lists.h"
#include "common/resources.h"
#include "common/text.h"
#include "engine/forward/engine.h"
#include "evaluator/runners/engine/selftest/selftest.h"
#include "kernels/algebra.h"
#include "kernels/cpu/attention.h"
#include "kernels/gpu_layout.h"

namespace kvstress {

namespace {

bool has_bf16_products(const Backend& backend) {
  return backend.simd().find(kWithBf16Products) != std::string::npos;
}

std::unique_ptr<Backend> open_cpu(const Execution& execution, const Notice& notice) {
  if (execution.simd == kTorchSimd) {
    Execution on_cpu = execution;
    on_cpu.device = {Device::kCpu};
    return require_transformers("--simd torch").make_backend(on_cpu);
  }
  const std::string simd = execution.simd == "auto" ? "" : execution.simd;
  if (const auto targets = simd_targets(); !simd.empty() && !holds(targets, simd)) {
    throw Error("--simd {}: the targets of this machine and build are: {}", simd,
                join(targets, ", "));
  }
  // A borrowed model makes its own products.
  const bool in_bf16 =
      execution.precision == Precision::kStored && execution.engine != EngineKind::kTransformers;
  std::unique_ptr<Backend> cpu =
      make_cpu_backend({.threads = execution.threads, .simd = simd, .bf16_products = in_bf16});
  if (in_bf16 && !has_bf16_products(*cpu)) {
    notice(
        fmt::format("--precision stored has no effect: {} has no bf16 products on this processor",
                    cpu->simd()));
  }
  return cpu;
}

std::unique_ptr<Backend> open_gpu(const Execution& execution, int index) {
  return make_cuda_backend({.device = index, .all_f32 = execution.precision == Precision::kF32});
}

std::unique_ptr<Backend> open_best(const Execution& execution, const Notice& notice) {
  if (!execution.simd.empty() && execution.simd != "auto") return open_cpu(execution, notice);
  try {
    std::unique_ptr<Backend> gpu = open_gpu(execution, 0);
    notice(fmt::format("Using cuda:0, the first GPU: {}", gpu->simd()));
    return gpu;
  } catch (const Error& error) {
    notice(fmt::format("Using the CPU, as {}", error.what()));
    return open_cpu(execution, notice);
  }
}

}  // namespace

std::unique_ptr<Backend> make_untested_backend(const Execution& execution, const Notice& notice) {
  const Device& device = execution.device;
  if (device.kind == Device::kMps ||
      (device.kind == Device::kCuda && execution.engine == EngineKind::kTransformers))
    return require_transformers("--device " + device.text()).make_backend(execution);
  if (device.kind == Device::kCpu) return open_cpu(execution, notice);
  if (device.kind == Device::kAuto) return open_best(execution, notice);
  if (!execution.simd.empty()) notice("--simd has no effect on a GPU");
  try {
    return open_gpu(execution, device.index.value_or(0));
  } catch (const Error& error) {
    throw Error("--device {}: {}. --device cpu needs no GPU", device.text(), error.what());
  }
}

std::unique_ptr<Backend> make_backend(const Execution& execution, const Notice& notice) {
  std::unique_ptr<Backend> backend = make_untested_backend(execution, notice);
  if (backend->device() != "cpu" || has_bf16_products(*backend))
    require_sound(*backend, rounds_products(*backend, execution),
                  execution.engine == EngineKind::kTransformers);
  return backend;
}

std::string describe_arithmetic(const Backend& backend, const Execution& execution) {
  const std::string engine = engine_name(execution);
  return backend.simd() + (engine.empty() ? "" : ", through " + engine);
}

bool rounds_products(const Backend& backend, const Execution& execution) {
  if (backend.device() != "cpu") return execution.precision != Precision::kF32;
  return has_bf16_products(backend) ||
         (backend.simd() == kTorchSimd && execution.precision == Precision::kStored);
}

void notice_idle_precision(const Backend& backend, const ModelWeights& weights,
                           const Notice& notice) {
  if (!has_bf16_products(backend) || weights.layers.empty()) return;
  const NumberType type = weights.layers[0].qkv.matrix.type;
  if (type == NumberType::kBf16) return;
  notice(fmt::format("--precision stored has no effect: the CPU multiplies {} weights in f32",
                     name_of(type)));
}

void require_cache_type(const Backend& backend, const Policy& policy) {
  if (const auto reason = backend.why_not(policy.kv_format()))
    throw Error("policy \"{}\": {}", policy.spec(), *reason);
}

void MemoryPlan::require(int64_t cache_bytes, std::string_view work) const {
  if (cache_bytes <= cache_limit_bytes()) return;
  const auto size = [](int64_t bytes) { return format_bytes(static_cast<double>(bytes)); };
  const int64_t least_mib = ((weight_bytes + overhead_bytes + cache_bytes) >> 20) + 1;
  throw Error(
      "{} does not fit in the memory limit of {}: the weights take {}, the caches at "
      "least {}, and the rest up to {}. It needs --memory-limit {}M or more, and a device, "
      "container and `ulimit -v` that allow as much",
      work, size(limit_bytes), size(weight_bytes), size(cache_bytes), size(overhead_bytes),
      least_mib);
}

int64_t overhead_bytes(const ModelConfig& model, int threads, int longest_tokens) {
  constexpr int64_t kProgramAndDataBytes = int64_t{200} << 20;
  constexpr int64_t kTorchBytes = int64_t{600} << 20;
  constexpr int64_t kLeastBytes = int64_t{300} << 20;
  const AttentionShape shape = attention_shape(model, 0, nullptr);
  const int64_t floats_per_token =
      2 * (model.hidden_size + shape.query_width() + shape.kv_width()) + model.embedding_size +
      (model.gated_mlp ? 2 : 1) * model.mlp_size;
  // Perplexity holds the logits of `full` beside a cell's.
  const int64_t floats =
      kBlockTokens * floats_per_token + int64_t{2} * kLogitRows * model.vocab_size;
  // transformers gives a block's logits at once.
  const int64_t borrowed_bytes =
      model.borrowed ? kTorchBytes + int64_t{sizeof(float)} * kBlockTokens * model.vocab_size : 0;
  return borrowed_bytes +
         std::max(kLeastBytes, kProgramAndDataBytes + int64_t{sizeof(float)} * floats +
                                   attention_scratch_bytes(shape, longest_tokens, threads) +
                                   rolling_scratch_bytes(shape, longest_tokens, threads));
}

MemoryPlan plan_memory(const Execution& execution, const Backend& backend, const ModelConfig& model,
                       int64_t weight_bytes, int longest_tokens) {
  constexpr int kDefaultPercent = 85;
  // Attention's scratch and cuBLAS's workspace.
  constexpr int64_t kGpuScratchBytes = int64_t{512} << 20;
  const std::optional<int64_t> on_gpu = backend.free_device_bytes();
  MemoryPlan plan{execution.memory_limit_bytes.value_or(on_gpu.value_or(available_memory_bytes()) /
                                                        100 * kDefaultPercent),
                  weight_bytes, overhead_bytes(model, backend.threads(), longest_tokens)};
  if (!on_gpu) return plan;
  if (execution.precision == Precision::kF32 && model.stated_type != NumberType::kF32 &&
      !model.borrowed)
    plan.weight_bytes *= 2;
  // A layer that grows, evicts or changes its type is copied before it is let go. So is the rotary
  // table, into room for twice as many positions.
  const AttentionShape shape = attention_shape(model, 0, nullptr);
  const int64_t rotary_bytes = int64_t{3 * sizeof(float)} * model.head_dim * longest_tokens;
  plan.overhead_bytes += kGpuScratchBytes + scoring_scratch_bytes(shape, longest_tokens) +
                         rotary_bytes + gpu_cache_bytes(shape, {}, longest_tokens, longest_tokens);
  // An allocator cannot hand out all that is free.
  plan.limit_bytes = std::min(plan.limit_bytes, *on_gpu - *on_gpu / 32);
  return plan;
}

}  // namespace kvstress
