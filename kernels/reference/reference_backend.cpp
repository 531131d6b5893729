// Every kernel as its formula reads, summed in double. Slow, and meant to be obviously right.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/host/host_backend.h"
#include "kernels/reference/reference_cache.h"

namespace kvstress {
namespace {

struct PlainMatrix final : PackedMatrix {
  double at(int output, int input) const {
    return widen(type, data.data(), static_cast<size_t>(output) * inputs + input);
  }
  std::vector<std::byte> data;
};

void put(float& to, double value, Store store) {
  to = static_cast<float>(store == Store::kAdd ? to + value : value);
}

void multiply(Rows x, const PackedMatrix& packed, int first_input, const float* bias, Rows out,
              Store store) {
  const auto& matrix = static_cast<const PlainMatrix&>(packed);
  for (int row = 0; row < x.count; ++row) {
    for (int output = 0; output < matrix.outputs; ++output) {
      double sum = bias != nullptr ? bias[output] : 0;
      for (int i = 0; i < x.width; ++i) sum += x[row][i] * matrix.at(output, first_input + i);
      put(out[row][output], sum, store);
    }
  }
}

double apply(Activation activation, double x) {
  switch (activation) {
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kGeluErf:
      return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case Activation::kGeluTanh:
      break;
  }
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

std::vector<double> log_softmax(const float* logits, int count) {
  const double highest = *std::max_element(logits, logits + count);
  double total = 0;
  for (int id = 0; id < count; ++id) total += std::exp(logits[id] - highest);
  std::vector<double> logprobs(logits, logits + count);
  for (double& logprob : logprobs) logprob -= highest + std::log(total);
  return logprobs;
}

class ReferenceBackend final : public HostBackend {
 public:
  std::string device() const override { return "reference"; }
  std::string simd() const override { return "none"; }
  int threads() const override { return 1; }

  std::unique_ptr<PackedMatrix> pack(const MatrixSource& source) override {
    auto matrix = std::make_unique<PlainMatrix>();
    matrix->outputs = source.rows;
    matrix->inputs = source.columns;
    matrix->type = source.type;
    matrix->data.resize(bytes_of(source.type) * source.rows * source.columns);
    matrix->bytes = static_cast<int64_t>(matrix->data.size());
    source.read_rows(0, source.rows, matrix->data.data());
    return matrix;
  }

  std::unique_ptr<LayerCache> make_cache(const AttentionShape& shape,
                                         const CacheSpec& cache_spec) override {
    return std::make_unique<ReferenceCache>(shape, cache_spec);
  }

  void embed(const PackedMatrix& table, std::span<const int> ids, Rows out, Store store) override {
    const auto& matrix = static_cast<const PlainMatrix&>(table);
    for (int row = 0; row < out.count; ++row) {
      for (int i = 0; i < out.width; ++i) put(out[row][i], matrix.at(ids[row], i), store);
    }
  }

  void linear(Rows x, const Linear& weights, Rows out, Store store) override {
    multiply(x, *weights.matrix, 0, weights.bias.data, out, store);
  }

  void linear_part(Rows x, const PackedMatrix& matrix, int first_input, Rows out) override {
    multiply(x, matrix, first_input, nullptr, out, Store::kOverwrite);
  }

  void normalize(Rows x, const Norm& norm, Rows out) override {
    const int size = norm.scale.width;
    for (int row = 0; row < x.count; ++row) {
      for (int first = 0; first < x.width; first += size) {
        const float* in = x[row] + first;
        double mean = 0;
        for (int i = 0; i < size && norm.kind == NormKind::kLayer; ++i) mean += in[i];
        mean /= size;
        double squares = 0;
        for (int i = 0; i < size; ++i) squares += (in[i] - mean) * (in[i] - mean);
        const double spread = std::sqrt(squares / size + norm.epsilon);
        for (int i = 0; i < size; ++i) {
          const double bias = norm.bias.count > 0 ? norm.bias.data[i] : 0;
          out[row][first + i] =
              static_cast<float>((in[i] - mean) / spread * norm.scale.data[i] + bias);
        }
      }
    }
  }

  void activate(Rows x, Activation activation, bool gated) override {
    const int size = gated ? x.width / 2 : x.width;
    for (int row = 0; row < x.count; ++row) {
      for (int i = 0; i < size; ++i) {
        x[row][i] =
            static_cast<float>(apply(activation, x[row][i]) * (gated ? x[row][size + i] : 1));
      }
    }
  }

  void rotate(Rows heads, int head_dim, const RotaryTable& table, std::span<const int> positions,
              float factor) override {
    for (int row = 0; row < heads.count; ++row) {
      for (int first = 0; first < heads.width; first += head_dim) {
        table.shift(heads[row] + first, 1, positions[row]);
        for (int i = 0; i < 2 * table.pairs(); ++i) heads[row][first + i] *= factor;
      }
    }
  }

  void attend(std::span<const AttentionJob> jobs) override {
    for (const AttentionJob& job : jobs) {
      static_cast<ReferenceCache*>(job.cache)->append_and_attend(job.qkv, job.out);
    }
  }

  std::vector<Prediction> predict(Rows logits, std::span<const int> targets,
                                  std::span<const int> barred, Rows reference) override {
    std::vector<Prediction> predictions;
    for (int row = 0; row < logits.count; ++row) {
      const std::span<const float> values(logits[row], logits.width);
      const std::vector<double> logprobs = log_softmax(logits[row], logits.width);
      double divergence = 0;
      if (reference.count > 0) {
        const std::vector<double> expected = log_softmax(reference[row], logits.width);
        for (int id = 0; id < logits.width; ++id) {
          divergence += std::exp(expected[id]) * (expected[id] - logprobs[id]);
        }
      }
      const int token = best_token(values, barred);
      predictions.push_back({
          .token = token,
          .logprob = static_cast<float>(logprobs[token]),
          .target_logprob = static_cast<float>(logprobs[targets[row]]),
          .divergence = static_cast<float>(divergence),
          .finite =
              std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); }),
      });
    }
    return predictions;
  }

  void for_each(int count, const std::function<void(int)>& task) override {
    for (int index = 0; index < count; ++index) task(index);
  }
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace kvstress
