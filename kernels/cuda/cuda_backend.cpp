#include "kernels/backend.h"
#include "kernels/cuda/cuda_algebra.h"
#include "kernels/cuda/cuda_cache.h"
#include "kernels/cuda/gpu.h"

namespace kvstress {
namespace cuda {
namespace {

// Row-major, as the checkpoint has it.
struct DeviceMatrix final : PackedMatrix {
  TypedRows from_element(int64_t index) const {
    return {memory.get() + index * bytes_of(type), type, inputs};
  }
  std::shared_ptr<std::byte> memory;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options)
      : gpu_(options.device), all_f32_(options.all_f32) {}

  std::string device() const override { return "cuda"; }
  std::string simd() const override {
    return gpu_.name() +
           std::string(all_f32_ ? kWithF32Products : ", products in the weights' type");
  }
  int threads() const override { return 1; }
  std::optional<int64_t> free_device_bytes() const override { return gpu_.free_bytes(); }
  // Even one token gains, as all sequences then share their evictions' launches.
  bool rolls(const LayerCache& cache, int /*tokens*/) const override {
    return gpu_.cooperating_multiprocessors() > 0 &&
           static_cast<const CudaCache&>(cache).can_roll();
  }

  Buffer allocate(int rows, int width) override { return gpu_.allocate_rows(rows, width); }

  void upload(std::span<const float> values, Rows to) override {
    gpu_.upload(values.data(), sizeof(float) * to.width, to.count, to.data,
                sizeof(float) * to.stride);
  }

  std::vector<float> download(Rows from) override { return gpu_.fetch(from); }

  std::unique_ptr<PackedMatrix> pack(const MatrixSource& source) override {
    constexpr size_t kReadBytes = size_t{32} << 20;
    auto matrix = std::make_unique<DeviceMatrix>();
    matrix->outputs = source.rows;
    matrix->inputs = source.columns;
    matrix->type = all_f32_ ? NumberType::kF32 : source.type;
    matrix->bytes = static_cast<int64_t>(bytes_of(matrix->type)) * source.rows * source.columns;
    matrix->memory = gpu_.allocate<std::byte>(matrix->bytes);

    const size_t row_bytes = bytes_of(source.type) * source.columns;
    const int step = static_cast<int>(std::clamp<size_t>(kReadBytes / row_bytes, 1, source.rows));
    const auto host = std::make_unique_for_overwrite<std::byte[]>(row_bytes * step);
    const bool widens = matrix->type != source.type;
    const std::shared_ptr<std::byte> staging =
        gpu_.allocate<std::byte>(widens ? static_cast<int64_t>(row_bytes) * step : 0);
    for (int first = 0; first < source.rows; first += step) {
      const int count = std::min(step, source.rows - first);
      source.read_rows(first, count, host.get());
      void* place = matrix->from_element(int64_t{first} * source.columns).data;
      const size_t bytes = row_bytes * count;
      gpu_.upload(host.get(), bytes, 1, widens ? staging.get() : place, bytes);
      if (!widens) continue;
      gather_rows(gpu_.stream(), {staging.get(), source.type, source.columns}, nullptr,
                  {static_cast<float*>(place), count, source.columns, source.columns},
                  Store::kOverwrite);
    }
    return matrix;
  }

  std::unique_ptr<PackedMatrix> pack_rows(Rows rows) override {
    auto matrix = std::make_unique<DeviceMatrix>();
    matrix->outputs = rows.count;
    matrix->inputs = rows.width;
    matrix->bytes = int64_t{sizeof(float)} * rows.count * rows.width;
    matrix->memory = gpu_.allocate<std::byte>(matrix->bytes);
    gpu_.copy(rows,
              {reinterpret_cast<float*>(matrix->memory.get()), rows.count, rows.width, rows.width});
    return matrix;
  }

  std::unique_ptr<LayerCache> make_cache(const AttentionShape& shape,
                                         const CacheSpec& cache_spec) override {
    return std::make_unique<CudaCache>(gpu_, shape, cache_spec);
  }

  void embed(const PackedMatrix& table, std::span<const int> ids, Rows out, Store store) override {
    gather_rows(gpu_.stream(), static_cast<const DeviceMatrix&>(table).from_element(0),
                gpu_.send(ids).get(), out, store);
  }

  // Through a copy, since `to` may be `from` and rows move side by side.
  void gather(Rows from, std::span<const int> rows, Rows to) override {
    const Buffer gathered = allocate(static_cast<int>(rows.size()), from.width);
    gather_rows(gpu_.stream(), {from.data, NumberType::kF32, static_cast<int>(from.stride)},
                gpu_.send(rows).get(), gathered, Store::kOverwrite);
    gpu_.copy(gathered, to.first(gathered.count));
  }

  void linear(Rows x, const Linear& weights, Rows out, Store store) override {
    const bool has_bias = weights.bias.count > 0;
    if (has_bias) add_bias(gpu_.stream(), weights.bias.data, out, store);
    multiply(x, *weights.matrix, 0, out, has_bias || store == Store::kAdd);
  }

  void linear_part(Rows x, const PackedMatrix& matrix, int first_input, Rows out) override {
    multiply(x, matrix, first_input, out, /*adds=*/false);
  }

  void normalize(Rows x, const Norm& norm, Rows out) override {
    normalize_rows(gpu_.stream(), x, norm, out);
  }

  void activate(Rows x, Activation activation, bool gated) override {
    activate_rows(gpu_.stream(), x, activation, gated);
  }

  void rotate(Rows heads, int head_dim, const RotaryTable& table, std::span<const int> positions,
              float factor) override {
    const RotaryRows rotary = gpu_.mirror(&table);
    rotate_rows(gpu_.stream(), heads, head_dim, rotary, gpu_.send(positions).get(), factor);
  }

  void attend(std::span<const AttentionJob> jobs) override {
    AttentionWork work;
    for (const AttentionJob& job : jobs) static_cast<CudaCache&>(*job.cache).admit(job, work);
    if (all_f32_) {
      for (QueryRun& run : work.runs) run.product_type = NumberType::kF32;
    }
    std::move(work).launch(gpu_);
  }

  std::vector<Prediction> predict(Rows logits, std::span<const int> targets,
                                  std::span<const int> barred, Rows reference) override {
    const std::shared_ptr<Prediction> predictions = gpu_.allocate<Prediction>(logits.count);
    predict_rows(gpu_.stream(), logits, gpu_.send(targets).get(), gpu_.send(barred).get(),
                 static_cast<int>(barred.size()), reference, predictions.get());
    return gpu_.fetch(predictions.get(), logits.count);
  }

  Algebra& algebra() override { return algebra_; }

  void for_each(int count, const std::function<void(int)>& task) override {
    for (int index = 0; index < count; ++index) task(index);
  }

 private:
  void multiply(Rows x, const PackedMatrix& packed, int first_input, Rows out, bool adds) {
    const TypedRows weights = static_cast<const DeviceMatrix&>(packed).from_element(first_input);
    TypedRows inputs{x.data, NumberType::kF32, static_cast<int>(x.stride)};
    std::shared_ptr<uint16_t> narrowed;
    if (weights.type != NumberType::kF32) {
      const int stride = round_up(x.width, 8);
      narrowed = gpu_.allocate<uint16_t>(int64_t{x.count} * stride);
      inputs = {narrowed.get(), weights.type, stride};
      narrow_rows(gpu_.stream(), x, inputs);
    }
    gpu_.multiply(inputs, weights, x.width, out, adds);
  }

  Gpu gpu_;
  bool all_f32_;
  CudaAlgebra algebra_{gpu_};
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options) {
  return std::make_unique<cuda::CudaBackend>(options);
}

}  // namespace kvstress
