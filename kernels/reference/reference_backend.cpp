// Every kernel as its formula reads, summed in double. Slow, and meant to be obviously right.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/formats/block_format.h"
#include "kernels/host/host_backend.h"
#include "kernels/host/host_cache.h"
#include "kernels/reference/reference_algebra.h"

namespace kvstress {
namespace {

// A list of vectors per head, rounded as the number type would round them, and attention as its
// formula reads.
class ReferenceCache final : public HostCache {
 public:
  ReferenceCache(const AttentionShape& shape, const CacheSpec& cache_spec);

  void append_and_attend(Rows qkv, Rows out);

  void unshare() override {}
  Scores key_norms() const override;
  Scores key_cosines_with_mean() const override;

 private:
  using Vector = std::vector<float>;
  struct Entry {
    Vector key;
    Vector value;
  };

  std::unique_ptr<HostCache> clone() const override;
  int64_t allocated_bytes(int head) const override;
  void start_afresh(int head) override { entries_[head].clear(); }
  void overwrite(int head, int slot, EntryPart part, const float* vector) override;
  void append(int head, int slot, const float* key, const float* value) override;
  void copy_stored(int head, EntryPart part, std::span<const int> rows, Rows to) const override;
  void compact(int head, std::span<const SlotMove> moves, int keep) override;
  void compute_attention(std::span<const Queries> queries) const override;

  std::vector<Vector> as_read(int head, EntryPart part) const;
  std::vector<double> attention(int query_head, const std::vector<Vector>& keys, const float* query,
                                int position, std::span<const PageMask> read) const;
  void attend(const Queries& queries) const;

  std::vector<std::vector<Entry>> entries_;  // [head][slot]
};

template <typename A, typename B>
double dot(const std::vector<A>& a, const std::vector<B>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

// A vector of zeros has no direction, and is given a cosine of 0.
template <typename T>
double nonzero_length(const std::vector<T>& vector) {
  return std::max(std::sqrt(dot(vector, vector)), 1e-12);
}

ReferenceCache::ReferenceCache(const AttentionShape& shape, const CacheSpec& cache_spec)
    : HostCache(shape, cache_spec), entries_(shape.kv_heads) {}

std::unique_ptr<HostCache> ReferenceCache::clone() const {
  return std::make_unique<ReferenceCache>(*this);
}

void ReferenceCache::append_and_attend(Rows qkv, Rows out) {
  admit(qkv);
  for (int head = 0; head < shape().kv_heads; ++head) {
    store(head, qkv);
    attend(newest_queries(head, qkv, out));
  }
}

int64_t ReferenceCache::allocated_bytes(int head) const {
  return format().allocated_bytes(entries(head) - encoded_entries(), 0);
}

void ReferenceCache::overwrite(int head, int slot, EntryPart part, const float* vector) {
  const bool is_value = part == EntryPart::kValues;
  Vector& held = is_value ? entries_[head][slot].value : entries_[head][slot].key;
  std::copy_n(vector, held.size(), held.begin());
  round_trip(is_value ? format().values : format().keys, held);
}

void ReferenceCache::append(int head, int slot, const float* key, const float* value) {
  const int size = shape().head_dim;
  std::vector<Entry>& held = entries_[head];
  held.push_back({Vector(key, key + size), Vector(value, value + size)});
  const LayerFormat on_arrival =
      format().is_kivi() ? kv_format_named("f16").in_layer({size}) : format();
  round_trip(on_arrival.keys, held.back().key);
  round_trip(on_arrival.values, held.back().value);
  if (!format().is_kivi()) return;

  const int residual = format().residual_entries;
  if (slot >= residual) round_trip(format().values, held[slot - residual].value);
  for (int channel = 0; channel < size && (slot + 1) % residual == 0; ++channel) {
    Vector over_time(residual);
    for (int age = 0; age < residual; ++age) over_time[age] = held[slot - age].key[channel];
    round_trip(format().keys, over_time);
    for (int age = 0; age < residual; ++age) held[slot - age].key[channel] = over_time[age];
  }
}

void ReferenceCache::copy_stored(int head, EntryPart part, std::span<const int> rows,
                                 Rows to) const {
  int slot = entries(head) - static_cast<int>(rows.size());
  for (const int row : rows) {
    if (slot < encoded_entries()) {
      decode(head, slot++, part, to[row], 1);
      continue;
    }
    const Entry& entry = entries_[head][slot - encoded_entries()];
    std::ranges::copy(part == EntryPart::kValues ? entry.value : entry.key, to[row]);
    copy_if_exact(head, this->head(head).positions[slot++], part, to[row], 1);
  }
}

void ReferenceCache::compact(int head, std::span<const SlotMove> moves, int keep) {
  for (const SlotMove& move : moves) entries_[head][move.to] = entries_[head][move.from];
  entries_[head].resize(keep);
}

void ReferenceCache::compute_attention(std::span<const Queries> queries) const {
  for (const Queries& run : queries) attend(run);
}

std::vector<ReferenceCache::Vector> ReferenceCache::as_read(int head, EntryPart part) const {
  const Vector all = entries_by_slot(head, part);
  const int size = shape().head_dim;
  std::vector<Vector> vectors(entries(head));
  for (int slot = 0; slot < entries(head); ++slot)
    vectors[slot].assign(all.begin() + slot * size, all.begin() + (slot + 1) * size);
  return vectors;
}

std::vector<double> ReferenceCache::attention(int query_head, const std::vector<Vector>& keys,
                                              const float* query, int position,
                                              std::span<const PageMask> read) const {
  const int head = query_head / shape().group();
  Vector moved(query, query + shape().head_dim);
  if (is_shifted(head)) shape().rotary->shift(moved.data(), 1, query_shift(head, position));

  std::vector<double> weights(keys.size(), -std::numeric_limits<double>::infinity());
  double highest = std::numeric_limits<double>::lowest();
  for (size_t slot = 0; slot < keys.size(); ++slot) {
    const int distance = position - this->head(head).positions[slot];
    if (distance < 0 || (shape().window && distance >= *shape().window)) continue;
    if (!read.empty() && (read[slot / kPageSlots] >> slot % kPageSlots & 1) == 0) continue;
    weights[slot] = dot(moved, keys[slot]) * shape().score_scale;
    if (const double cap = shape().soft_cap; cap > 0)
      weights[slot] = cap * std::tanh(weights[slot] / cap);
    if (!this->head(head).biases.empty()) weights[slot] += this->head(head).biases[slot];
    highest = std::max(highest, weights[slot]);
  }
  double total =
      shape().sink_logits.empty() ? 0 : std::exp(shape().sink_logits[query_head] - highest);
  for (double& weight : weights) total += weight = std::exp(weight - highest);
  for (double& weight : weights) weight /= total == 0 ? 1 : total;
  return weights;
}

void ReferenceCache::attend(const Queries& queries) const {
  const int size = shape().head_dim;
  const std::vector<Vector> keys = as_read(queries.head, EntryPart::kKeys);
  const std::vector<Vector> values = as_read(queries.head, EntryPart::kValues);
  for (int token = 0; token < queries.rows.count; ++token) {
    std::vector<double> mean(keys.size());
    for (int member = 0; member < shape().group(); ++member) {
      const std::vector<double> weights =
          attention(queries.head * shape().group() + member, keys,
                    queries.rows[token] + member * size, queries.first_position + token,
                    queries.reading.empty() ? SlotsRead() : queries.reading[member]);
      for (size_t slot = 0; slot < keys.size(); ++slot) mean[slot] += weights[slot];
      if (queries.attention.count > 0) {
        std::copy(weights.begin(), weights.end(),
                  queries.attention[token * shape().group() + member]);
      }
      for (int i = 0; i < size && queries.out.count > 0; ++i) {
        double sum = 0;
        for (size_t slot = 0; slot < keys.size(); ++slot) {
          sum += weights[slot] * values[slot][i];
        }
        queries.out[token][member * size + i] = static_cast<float>(sum);
      }
    }
    const AttentionTally& tally = queries.tally;
    Vector shares(keys.size());
    for (size_t slot = 0; slot < keys.size(); ++slot) {
      const float share = shares[slot] = static_cast<float>(mean[slot] / shape().group());
      if (tally.totals == nullptr) continue;
      tally.totals[slot] += !tally.vote_threshold ? share : share >= *tally.vote_threshold ? 1 : 0;
    }
    tally.add_votes(queries.first_position + token, 0, shares);
  }
}

Scores ReferenceCache::key_norms() const {
  Scores scores = zero_scores();
  for (int head = 0; head < shape().kv_heads; ++head) {
    float* out = scores.values[head];
    for (const Vector& key : as_read(head, EntryPart::kKeys))
      *out++ = static_cast<float>(std::sqrt(dot(key, key)));
  }
  return scores;
}

Scores ReferenceCache::key_cosines_with_mean() const {
  Scores scores = zero_scores();
  for (int head = 0; head < shape().kv_heads; ++head) {
    const std::vector<Vector> keys = as_read(head, EntryPart::kKeys);
    std::vector<double> direction(shape().head_dim);
    for (const Vector& key : keys) {
      for (size_t i = 0; i < key.size(); ++i) direction[i] += key[i] / nonzero_length(key);
    }
    float* out = scores.values[head];
    for (const Vector& key : keys) {
      *out++ =
          static_cast<float>(dot(key, direction) / nonzero_length(key) / nonzero_length(direction));
    }
  }
  return scores;
}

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

  Algebra& algebra() override { return *algebra_; }

  void for_each(int count, const std::function<void(int)>& task) override {
    for (int index = 0; index < count; ++index) task(index);
  }

 private:
  std::unique_ptr<Algebra> algebra_ = make_reference_algebra();
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace kvstress
