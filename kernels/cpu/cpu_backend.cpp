// The tuned back end: it shares each operation out among threads, down to SimdKernels.
#include <cassert>
#include <cstring>

#include "common/error.h"
#include "common/resources.h"
#include "common/text.h"
#include "kernels/cpu/cpu_algebra.h"
#include "kernels/cpu/cpu_cache.h"
#include "kernels/cpu/simd_kernels.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host/host_cache.h"

namespace kvstress {
namespace {

// Weights cut into panels of SimdKernels::panel_width outputs. A panel is [inputs][panel_width], so
// a product reads it straight through.
class PanelMatrix final : public PackedMatrix {
 public:
  PanelMatrix(const MatrixSource& source, const SimdKernels& simd, ThreadPool& threads);

  // x stands for the inputs from `first_input` on; the others count as zero.
  void multiply(Rows x, int first_input, const float* bias, Rows out, Store store,
                ThreadPool& threads) const;
  // The weights of one output. An embedding that is tied to the head is thus held once.
  void read_row(int output, float* out, Store store) const;

 private:
  int panels() const { return ceil_div(outputs, simd_.panel_width); }
  size_t panel_bytes() const { return bytes_of(type) * inputs * simd_.panel_width; }
  std::byte* panel(int index) const;
  int place_in_panel(int output) const;
  template <typename Bits>
  void fill_panel(int index, const std::byte* rows);

  const SimdKernels& simd_;
  std::shared_ptr<void> memory_;
};

constexpr size_t kReadBytes = size_t{4} << 20;
// These rows of x stay in a core's own cache while the panels pass by.
constexpr int kProductRows = 16 * kRegisterRows;

PanelMatrix::PanelMatrix(const MatrixSource& source, const SimdKernels& simd, ThreadPool& threads)
    : simd_(simd) {
  outputs = source.rows;
  inputs = source.columns;
  type = source.type;
  bytes = static_cast<int64_t>(panel_bytes() * panels());
  memory_ = allocate_host_bytes(bytes);

  const int step = std::clamp(static_cast<int>(kReadBytes / panel_bytes()), 1, panels());
  std::vector<std::byte> rows(panel_bytes() * step);
  for (int first = 0; first < panels(); first += step) {
    const int first_row = first * simd_.panel_width;
    const int row_count = std::min(step * simd_.panel_width, outputs - first_row);
    source.read_rows(first_row, row_count, rows.data());
    std::fill(rows.data() + bytes_of(type) * inputs * row_count, rows.data() + rows.size(),
              std::byte{0});
    threads.run(std::min(step, panels() - first), [&](int index) {
      const std::byte* own_rows = rows.data() + panel_bytes() * index;
      if (type == NumberType::kF32) {
        fill_panel<uint32_t>(first + index, own_rows);
      } else {
        fill_panel<uint16_t>(first + index, own_rows);
      }
    });
  }
}

std::byte* PanelMatrix::panel(int index) const {
  return static_cast<std::byte*>(memory_.get()) + panel_bytes() * index;
}

// bf16 interleaves two vectors of outputs, one in the low halves of the lanes and one in the high.
int PanelMatrix::place_in_panel(int output) const {
  const int column = output % simd_.panel_width;
  if (type != NumberType::kBf16) return column;
  const int in_pair = column % (2 * simd_.lanes);
  return column - in_pair + 2 * (in_pair % simd_.lanes) + in_pair / simd_.lanes;
}

template <typename Bits>
void PanelMatrix::fill_panel(int index, const std::byte* rows) {
  constexpr int kStretch = 64;  // Of inputs, so that the transposition stays in the nearest cache.
  const size_t width = simd_.panel_width;
  const size_t size = inputs;
  auto* packed = reinterpret_cast<Bits*>(panel(index));
  for (size_t first = 0; first < size; first += kStretch) {
    for (size_t output = 0; output < width; ++output) {
      Bits* column = packed + place_in_panel(static_cast<int>(output));
      for (size_t i = first; i < std::min(size, first + kStretch); ++i) {
        std::memcpy(column + i * width, rows + sizeof(Bits) * (output * size + i), sizeof(Bits));
      }
    }
  }
}

void PanelMatrix::read_row(int output, float* out, Store store) const {
  const std::byte* weights = panel(output / simd_.panel_width);
  const size_t place = place_in_panel(output);
  for (int i = 0; i < inputs; ++i) {
    const float weight = widen(type, weights, static_cast<size_t>(i) * simd_.panel_width + place);
    out[i] = store == Store::kAdd ? out[i] + weight : weight;
  }
}

void PanelMatrix::multiply(Rows x, int first_input, const float* bias, Rows out, Store store,
                           ThreadPool& threads) const {
  assert(first_input + x.width <= inputs && out.width == outputs && x.count == out.count);
  const int blocks = ceil_div(x.count, kProductRows);
  const int groups = ceil_div(x.count, kRegisterRows);
  threads.run(blocks * panels(), [&](int item) {
    const int block = item / panels();
    const int first_row = groups * block / blocks * kRegisterRows;
    const int rows = std::min(x.count, groups * (block + 1) / blocks * kRegisterRows) - first_row;
    const int index = item % panels();
    const int first = index * simd_.panel_width;
    simd_.multiply_panel({
        .x = x.slice(first_row, rows),
        .panel = panel(index) + bytes_of(type) * simd_.panel_width * first_input,
        .type = type,
        .bias = bias != nullptr ? bias + first : nullptr,
        .out =
            out.slice(first_row, rows).columns(first, std::min(simd_.panel_width, outputs - first)),
        .store = store,
    });
  });
}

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
        threads_(options.threads > 0 ? options.threads : available_cpus()) {}

  std::string device() const override { return "cpu"; }
  std::string simd() const override { return simd_.name; }
  int threads() const override { return threads_.threads(); }

  std::unique_ptr<PackedMatrix> pack(const MatrixSource& source) override {
    return std::make_unique<PanelMatrix>(source, simd_, threads_);
  }

  std::unique_ptr<LayerCache> make_cache(const AttentionShape& shape,
                                         const CacheSpec& cache_spec) override {
    return std::make_unique<CpuCache>(shape, cache_spec, CpuContext{simd_, threads_, page_pools_});
  }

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
    std::vector<HeadAttention> work;
    int floats = 0;
    for (const AttentionJob& job : jobs) {
      auto& cache = static_cast<CpuCache&>(*job.cache);
      cache.admit(job.qkv);
      floats += job.qkv.count * job.qkv.width;
      for (int head = 0; head < cache.shape().kv_heads; ++head) {
        work.push_back({&cache, cache.newest_queries(head, job.qkv, job.out)});
      }
    }
    const auto store = [&](int index) {
      const AttentionJob& job = jobs[index / work[0].cache->shape().kv_heads];
      static_cast<CpuCache&>(*job.cache).store(work[index].queries.head, job.qkv);
    };
    if (floats > kFloatsPerTask) {
      threads_.run(static_cast<int>(work.size()), store);
    } else {
      for (size_t index = 0; index < work.size(); ++index) store(static_cast<int>(index));
    }
    run_attention({simd_, threads_, page_pools_}, work);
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
      if (std::find(barred.begin(), barred.end(), prediction.token) != barred.end()) {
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
  template <typename Task>
  void for_each_row(Rows rows, const Task& task) {
    const int step = ceil_div(kFloatsPerTask, rows.width);
    threads_.run(ceil_div(rows.count, step), [&](int item) {
      for (int row = item * step; row < std::min(rows.count, (item + 1) * step); ++row) task(row);
    });
  }

  const SimdKernels& simd_;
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
