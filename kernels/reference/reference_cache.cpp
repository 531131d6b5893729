#include "kernels/reference/reference_cache.h"

#include <cmath>
#include <limits>

#include "kernels/host/host_memory.h"

namespace kvstress {
namespace {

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

}  // namespace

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
  return head_bytes(format(), shape().head_dim, entries(head));
}

void ReferenceCache::append(int head, int slot, const float* key, const float* value) {
  const int size = shape().head_dim;
  std::vector<Entry>& held = entries_[head];
  held.push_back({Vector(key, key + size), Vector(value, value + size)});
  const KvFormat on_arrival = format().is_kivi() ? KvFormat{KvType::kF16} : format();
  round_trip(on_arrival, held.back().key);
  round_trip(on_arrival, held.back().value);
  if (!format().is_kivi()) return;

  const int residual = format().residual;
  if (slot >= residual) round_trip(format(), held[slot - residual].value);
  for (int channel = 0; channel < size && (slot + 1) % residual == 0; ++channel) {
    Vector over_time(residual);
    for (int age = 0; age < residual; ++age) over_time[age] = held[slot - age].key[channel];
    round_trip(format(), over_time);
    for (int age = 0; age < residual; ++age) held[slot - age].key[channel] = over_time[age];
  }
}

void ReferenceCache::copy_stored(int head, EntryPart part, std::span<const int> rows,
                                 Rows to) const {
  auto entry = entries_[head].end() - std::ssize(rows);
  for (const int row : rows) {
    std::copy_n((part == EntryPart::kValues ? entry->value : entry->key).data(), to.width, to[row]);
    ++entry;
  }
}

void ReferenceCache::compact(int head, std::span<const SlotMove> moves, int keep) {
  for (const SlotMove& move : moves) entries_[head][move.to] = entries_[head][move.from];
  entries_[head].resize(keep);
}

void ReferenceCache::recompute_attention(std::span<const Queries> queries) const {
  for (const Queries& run : queries) attend(run);
}

std::vector<ReferenceCache::Vector> ReferenceCache::keys_as_read(int head) const {
  std::vector<Vector> keys;
  for (int slot = 0; slot < entries(head); ++slot) {
    keys.push_back(entries_[head][slot].key);
    if (is_shifted(head))
      shape().rotary->shift(keys[slot].data(), 1, this->head(head).shifts[slot]);
  }
  return keys;
}

std::vector<double> ReferenceCache::attention(int head, const std::vector<Vector>& keys,
                                              const float* query, int position) const {
  Vector moved(query, query + shape().head_dim);
  if (is_shifted(head)) shape().rotary->shift(moved.data(), 1, query_shift(head, position));

  std::vector<double> weights(keys.size(), -std::numeric_limits<double>::infinity());
  double highest = std::numeric_limits<double>::lowest();
  for (size_t slot = 0; slot < keys.size(); ++slot) {
    const int distance = position - this->head(head).positions[slot];
    if (distance < 0 || (shape().window && distance >= *shape().window)) continue;
    weights[slot] = dot(moved, keys[slot]) * shape().score_scale;
    highest = std::max(highest, weights[slot]);
  }
  double total = 0;
  for (double& weight : weights) total += weight = std::exp(weight - highest);
  for (double& weight : weights) weight /= total == 0 ? 1 : total;
  return weights;
}

void ReferenceCache::attend(const Queries& queries) const {
  const int size = shape().head_dim;
  const std::vector<Vector> keys = keys_as_read(queries.head);
  for (int token = 0; token < queries.rows.count; ++token) {
    std::vector<double> mean(keys.size());
    for (int member = 0; member < shape().group(); ++member) {
      const std::vector<double> weights = attention(
          queries.head, keys, queries.rows[token] + member * size, queries.first_position + token);
      for (size_t slot = 0; slot < keys.size(); ++slot) mean[slot] += weights[slot];
      if (queries.attention.count > 0) {
        std::copy(weights.begin(), weights.end(),
                  queries.attention[token * shape().group() + member]);
      }
      for (int i = 0; i < size && queries.out.count > 0; ++i) {
        double sum = 0;
        for (size_t slot = 0; slot < keys.size(); ++slot) {
          sum += weights[slot] * entries_[queries.head][slot].value[i];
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
    for (const Vector& key : keys_as_read(head))
      *out++ = static_cast<float>(std::sqrt(dot(key, key)));
  }
  return scores;
}

Scores ReferenceCache::key_cosines_with_mean() const {
  Scores scores = zero_scores();
  for (int head = 0; head < shape().kv_heads; ++head) {
    const std::vector<Vector> keys = keys_as_read(head);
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

}  // namespace kvstress
