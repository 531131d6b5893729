// Everything that the forward pass asks of a device. On the CPU each output element is summed in
// one fixed order, so its bits do not depend on the other rows of a call or on the number of
// threads.
#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/model_types.h"
#include "kernels/buffer.h"
#include "kernels/layer_cache.h"

namespace kvstress {

class Algebra;

// Backend::simd() says so where a back end leaves its usual precision: the CPU, which then names
// its instructions, and CUDA.
inline constexpr std::string_view kWithBf16Products = ", bf16 products by ";
inline constexpr std::string_view kWithF32Products = ", products in f32";

// Weights in their stored type, laid out for one back end.
struct PackedMatrix {
  virtual ~PackedMatrix() = default;

  int outputs = 0;
  int inputs = 0;
  NumberType type = NumberType::kF32;
  int64_t bytes = 0;
};

struct Linear {
  std::unique_ptr<PackedMatrix> matrix;
  Buffer bias;  // One row, or none.
};

// It applies to each run of scale.width columns by itself, so also to the heads of a row.
struct Norm {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  Buffer scale;
  Buffer bias;  // One row, or none.
};

enum class Store { kOverwrite, kAdd };

// The scores that a back end can follow from token to token by itself.
enum class RollingScore {
  kFixed,            // Given beforehand, and never changing.
  kNegatedKeyNorms,  // negated(key_norms())
  kAttentionSums,    // attention_sums()
  kLastAttention,    // mean_over_heads(mean_recent_attention(1))
};

// After each token has attended, every head evicts one entry. The heads all hold their budget. The
// outcome is that of a job for each token, each followed by LayerCache::evict().
struct RollingEviction {
  RollingScore score = RollingScore::kFixed;
  std::vector<Protection> protections;  // One for each token.
  Buffer held_scores;                   // With kFixed: [kv_heads][slot],
  Buffer new_scores;                    // and [kv_heads][token].
};

// Consecutive tokens of one sequence.
struct AttentionJob {
  LayerCache* cache = nullptr;
  Rows qkv;  // All query heads, all keys, all values.
  Rows out;
  std::optional<RollingEviction> rolling;  // Only where Backend::rolls().
};

struct Prediction {
  int token = 0;  // The most likely one that is not barred; the lowest id on a tie.
  float logprob = 0;
  float target_logprob = 0;
  float divergence = 0;  // KL(reference || this row), where a reference was given.
  bool finite = true;    // Whether all the logits were.
};

class Backend {
 public:
  virtual ~Backend() = default;

  // "cpu", "cuda", "reference", or PyTorch's name for its device.
  virtual std::string device() const = 0;
  // What decides its rounding: vector instructions such as "avx2", or a GPU and its number type.
  virtual std::string simd() const = 0;
  virtual int threads() const = 0;
  // Nothing if it computes in the host's memory.
  virtual std::optional<int64_t> free_device_bytes() const { return std::nullopt; }
  // Why it cannot hold a cache of this type, if so.
  virtual std::optional<std::string> why_not(const KvFormat& /*format*/) const {
    return std::nullopt;
  }
  // Whether attend() takes a RollingEviction for this cache, and gains by it for so many tokens.
  virtual bool rolls(const LayerCache& /*cache*/, int /*tokens*/) const { return false; }
  // Whether its caches are EditableCaches.
  virtual bool edits_caches() const { return false; }

  // The content is undefined.
  virtual Buffer allocate(int rows, int width) = 0;
  virtual void upload(std::span<const float> values, Rows to) = 0;
  virtual std::vector<float> download(Rows from) = 0;
  virtual std::unique_ptr<PackedMatrix> pack(const MatrixSource& source) = 0;
  // A copy in f32, for products of two buffers.
  virtual std::unique_ptr<PackedMatrix> pack_rows(Rows rows) = 0;
  virtual std::unique_ptr<LayerCache> make_cache(const AttentionShape& shape,
                                                 const CacheSpec& cache_spec) = 0;

  // Gives back what is being kept for caches to come.
  virtual void release_idle_memory() {}

  // out[i] = table[ids[i]]
  virtual void embed(const PackedMatrix& table, std::span<const int> ids, Rows out,
                     Store store) = 0;
  // to[i] = from[rows[i]]. With ascending rows, `to` may be `from`.
  virtual void gather(Rows from, std::span<const int> rows, Rows to) = 0;
  // out = x · matrixᵀ + bias
  virtual void linear(Rows x, const Linear& weights, Rows out, Store store) = 0;
  // The same with x as the inputs from `first_input` on, zeros as the rest, and no bias.
  virtual void linear_part(Rows x, const PackedMatrix& matrix, int first_input, Rows out) = 0;
  // `out` may be `x`.
  virtual void normalize(Rows x, const Norm& norm, Rows out) = 0;
  // x = f(x); or, if gated, first half = f(first half) × second half.
  virtual void activate(Rows x, Activation activation, bool gated) = 0;
  // Rotates every head of row i to positions[i], and multiplies the rotated part by `factor`.
  virtual void rotate(Rows heads, int head_dim, const RotaryTable& table,
                      std::span<const int> positions, float factor) = 0;
  // Appends each job's tokens to its cache, and lets each attend to what comes no later.
  virtual void attend(std::span<const AttentionJob> jobs) = 0;
  // `targets` has an id for each row. `reference` has the same shape as `logits`, or no rows.
  virtual std::vector<Prediction> predict(Rows logits, std::span<const int> targets,
                                          std::span<const int> barred, Rows reference) = 0;

  virtual Algebra& algebra() = 0;

  // Runs tasks that touch different caches, side by side if that is faster.
  virtual void for_each(int count, const std::function<void(int)>& task) = 0;
};

struct CpuOptions {
  int threads = 0;   // 0: as many as CPU affinity and the cgroup's quota allow.
  std::string simd;  // One of simd_targets(). Empty: the best.
  // Round what meets bf16 weights to bf16, if the processor has instructions for such products.
  bool bf16_products = false;
};

// The vector instructions that this machine and build have in common, best first.
std::vector<std::string> simd_targets();
std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options = {});
// Plain loops that sum in double: what the tests hold the other back ends against.
std::unique_ptr<Backend> make_reference_backend();

struct CudaOptions {
  int device = 0;
  // Widen all weights to f32 and keep off the tensor cores, to compare with the CPU. Otherwise
  // 16-bit weights are multiplied in their own type, with sums in f32.
  bool all_f32 = false;
};

// Throws an Error that says what was needed and what was found, also in a build without nvcc.
std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options = {});

// For comparing back ends: the largest difference, relative to the expected value where that is
// above 1. It is infinite for a NaN, for another length, and where there is nothing to compare.
template <typename Found, typename Expected>
double largest_error(const std::vector<Found>& found, const std::vector<Expected>& expected) {
  if (found.size() != expected.size() || found.empty()) return INFINITY;
  double largest = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    const double error = std::abs(found[i] - expected[i]) / std::fmax(1, std::abs(expected[i]));
    largest = std::isnan(error) ? INFINITY : std::fmax(largest, error);
  }
  return largest;
}

}  // namespace kvstress
