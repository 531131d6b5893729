// The tuned back end: it shares each operation out among threads, down to SimdKernels.
#include "common/error.h"
#include "common/lists.h"
#include "common/resources.h"
#include "common/text.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/cpu_algebra.h"
#include "kernels/cpu/panel_matrix.h"
#include "kernels/host/host_backend.h"

namespace kvstress {
namespace {

// Less work than this is not worth handing to another thread.
constexpr int kFloatsPerTask = 8192;

const SimdKernels& choose_kernels(const std::string& name) {
  for (const SimdKernels* kernels : supported_simd_kernels()) {
    if (name.empty() || ascii_lower(name) == kernels->name) return *kernels;
  }
  throw Error("the SIMD target \"{}\" is not available; this machine has: {}", name,
              join(simd_targets(), ", "));
}

class CpuBackend final : public HostBackend {
 public:
  explicit CpuBackend(const CpuOptions& options)
      : simd_(choose_kernels(options.simd)),
        dots_(options.bf16_products ? find_bf16_dots(simd_) : std::nullopt),
        threads_(options.threads > 0 ? options.threads : available_cpus()) {}

  std::string device() const override { return "cpu"; }
  std::string simd() const override {
    return dots_ ? fmt::format("{}{}{}", simd_.name, kWithBf16Products, dots_->name) : simd_.name;
  }
  int threads() const override { return threads_.threads(); }

  std::unique_ptr<PackedMatrix> pack(const MatrixSource& source) override {
    return std::make_unique<PanelMatrix>(source, simd_, dots_ ? &*dots_ : nullptr, threads_);
  }

  std::unique_ptr<LayerCache> make_cache(const AttentionShape& shape,
                                         const CacheSpec& cache_spec) override {
    return std::make_unique<CpuCache>(shape, cache_spec, context());
  }

  bool rolls(const LayerCache& /*cache*/, int tokens) const override { return tokens > 1; }
  void release_idle_memory() override { page_pools_.release_idle(); }

  void embed(const PackedMatrix& table, std::span<const int> ids, Rows out, Store store) override {
    const auto& matrix = static_cast<const PanelMatrix&>(table);
    for_each_row(out, [&](int row) { matrix.read_row(ids[row], out[row], store); });
  }

  void linear(Rows x, const Linear& weights, Rows out, Store store) override {
    static_cast<const PanelMatrix&>(*weights.matrix)
        .multiply(x, 0, weights.bias.data, out, store, threads_);
  }

  void linear_part(Rows x, const PackedMatrix& matrix, int first_input, Rows out) override {
    static_cast<const PanelMatrix&>(matrix).multiply(x, first_input, nullptr, out,
                                                     Store::kOverwrite, threads_);
  }

  void normalize(Rows x, const Norm& norm, Rows out) override {
    for_each_row(x, [&](int row) {
      for (int first = 0; first < x.width; first += norm.scale.width) {
        simd_.normalize(x[row] + first, norm, out[row] + first);
      }
    });
  }

  void activate(Rows x, Activation activation, bool gated) override {
    const int size = gated ? x.width / 2 : x.width;
    for_each_row(x, [&](int row) {
      simd_.activate(x[row], gated ? x[row] + size : nullptr, size, activation);
    });
  }

  void rotate(Rows heads, int head_dim, const RotaryTable& table, std::span<const int> positions,
              float factor) override {
    for_each_row(heads, [&](int row) {
      simd_.rotate(heads[row], heads.width, head_dim, table.row(positions[row]), table.pairs(),
                   factor);
    });
  }

  void attend(std::span<const AttentionJob> jobs) override {
    std::vector<const AttentionJob*> plain;
    std::vector<const AttentionJob*> rolling;
    std::vector<HeadAttention> work;
    int floats = 0;
    for (const AttentionJob& job : jobs) {
      (job.rolling ? rolling : plain).push_back(&job);
      if (job.rolling) continue;
      auto& cache = static_cast<CpuCache&>(*job.cache);
      cache.admit(job.qkv);
      floats += job.qkv.count * job.qkv.width;
      for (int head = 0; head < cache.shape().kv_heads; ++head) {
        work.push_back({&cache, cache.newest_queries(head, job.qkv, job.out)});
      }
    }
    const auto store = [&](int index) {
      const AttentionJob& job = *plain[index / work[0].cache->shape().kv_heads];
      static_cast<CpuCache&>(*job.cache).store(work[index].queries.head, job.qkv);
    };
    if (floats > kFloatsPerTask) {
      threads_.run(static_cast<int>(work.size()), store);
    } else {
      for (size_t index = 0; index < work.size(); ++index) store(static_cast<int>(index));
    }
    run_attention(context(), work);
    run_rolling(context(), rolling);
  }

  std::vector<Prediction> predict(Rows logits, std::span<const int> targets,
                                  std::span<const int> barred, Rows reference) override {
    std::vector<Prediction> predictions(logits.count);
    for_each_row(logits, [&](int row) {
      const std::span<const float> values(logits[row], logits.width);
      const LogitSummary summary = simd_.summarize_logits(values);
      Prediction& prediction = predictions[row];
      prediction.finite = summary.finite;
      if (!summary.finite) return;
      prediction.token = static_cast<int>(std::find(values.begin(), values.end(), summary.highest) -
                                          values.begin());
      if (holds(barred, prediction.token)) {
        prediction.token = best_token(values, barred);
      }
      prediction.logprob = values[prediction.token] - summary.highest - summary.log_total;
      prediction.target_logprob = values[targets[row]] - summary.highest - summary.log_total;
      if (reference.count == 0) return;
      const std::span<const float> expected(reference[row], logits.width);
      prediction.divergence =
          simd_.divergence(expected, simd_.summarize_logits(expected), values.data(), summary);
    });
    return predictions;
  }

  Algebra& algebra() override { return algebra_; }

  void for_each(int count, const std::function<void(int)>& task) override {
    // A few tasks are better run in turn, each on all threads.
    if (count >= 2 * threads()) return threads_.run(count, task);
    for (int index = 0; index < count; ++index) task(index);
  }

 private:
  CpuContext context() { return {simd_, threads_, page_pools_, dots_ && dots_->are_in_vectors}; }

  template <typename Task>
  void for_each_row(Rows rows, const Task& task) {
    threads_.run_in_steps(rows.count, ceil_div(kFloatsPerTask, rows.width), task);
  }

  const SimdKernels& simd_;
  std::optional<Bf16Dots> dots_;
  ThreadPool threads_;
  PagePools page_pools_;
  CpuAlgebra algebra_{simd_, threads_};
};

}  // namespace

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const SimdKernels* kernels : supported_simd_kernels()) names.emplace_back(kernels->name);
  return names;
}

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace kvstress
