#include "kernels/layer_cache.h"

#include <bit>
#include <cassert>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "common/error.h"
#include "common/lists.h"
#include "common/rng.h"

namespace kvstress {

RotaryTable::RotaryTable(std::vector<float> frequencies) : frequencies_(std::move(frequencies)) {
  for (const float frequency : frequencies_)
    id_ = Rng(id_).derive(std::bit_cast<uint32_t>(frequency)).next();
}

void RotaryTable::require_known() const {
  if (!frequencies_.empty()) return;
  throw Error(
      "this policy needs keys or queries without their rotation, and kvstress cannot undo this "
      "model's");
}

void RotaryTable::reserve(int positions) {
  const size_t count = frequencies_.size();
  if (count == 0) return;
  const size_t made = table_.size() / (2 * count);
  if (made >= static_cast<size_t>(positions)) return;
  table_.resize(2 * count * positions);
  for (size_t position = made; position < static_cast<size_t>(positions); ++position) {
    for (size_t i = 0; i < count; ++i) {
      // The angle is rounded to f32 on purpose: models were trained with that rounding.
      const double angle = static_cast<float>(position) * frequencies_[i];
      table_[2 * count * position + i] = static_cast<float>(std::cos(angle));
      table_[2 * count * position + count + i] = static_cast<float>(std::sin(angle));
    }
  }
}

void RotaryTable::shift(float* head, int stride, int distance) const {
  if (distance == 0) return;
  require_known();
  const int count = pairs();
  const float* cosines = row(std::abs(distance));
  const float direction = distance < 0 ? -1.0F : 1.0F;
  for (int i = 0; i < count; ++i) {
    const float sine = direction * cosines[count + i];
    const float x = head[i * stride];
    const float y = head[(count + i) * stride];
    head[i * stride] = x * cosines[i] - y * sine;
    head[(count + i) * stride] = y * cosines[i] + x * sine;
  }
}

bool CacheSpec::agrees_with(const CacheSpec& other) const {
  return kv == other.kv && keeps_hidden == other.keeps_hidden &&
         (!query_moments_from || !other.query_moments_from ||
          query_moments_from == other.query_moments_from);
}

CacheSpec CacheSpec::operator|(const CacheSpec& other) const {
  assert(agrees_with(other));
  return {std::max(recent_queries, other.recent_queries),
          attention_sums || other.attention_sums,
          reindex || other.reindex,
          query_moments_from ? query_moments_from : other.query_moments_from,
          kv,
          std::max(state_per_entry, other.state_per_entry),
          keeps_hidden,
          biases || other.biases};
}

int total_size(std::span<const Span> spans) {
  int total = 0;
  for (const Span span : spans) total += size_of(span);
  return total;
}

std::vector<int> slots_by_position(std::span<const int> positions) {
  std::vector<int> slots(positions.size());
  std::iota(slots.begin(), slots.end(), 0);
  if (std::ranges::is_sorted(positions)) return slots;
  std::sort(slots.begin(), slots.end(), [&](int a, int b) { return positions[a] < positions[b]; });
  return slots;
}

static CacheBytes bytes_in(const LayerFormat& format, const AttentionShape& shape,
                           const CacheSpec& cache_spec, int entries, int tokens_seen, int ballots) {
  constexpr int64_t kWord = 4;
  const int words_per_entry = int{cache_spec.attention_sums} + int{cache_spec.reindex} +
                              int{cache_spec.biases} + cache_spec.state_per_entry;
  const int queries = std::min(cache_spec.recent_queries, tokens_seen);
  const int moments =
      cache_spec.query_moments_from ? moment_count(shape.head_dim) : 0;  // In double.
  return {
      .allocated = shape.kv_heads * format.allocated_bytes(entries, tokens_seen),
      .held = shape.kv_heads * format.head_bytes(entries, tokens_seen),
      .policy = kWord * queries * shape.query_width() +
                (kWord * words_per_entry + int64_t{sizeof(VoteCount)} * ballots) * entries *
                    shape.kv_heads +
                2 * kWord * moments * shape.query_heads,
      .biases = cache_spec.biases ? kWord * entries * shape.kv_heads : 0,
  };
}

CacheBytes cache_bytes(const AttentionShape& shape, const CacheSpec& cache_spec, int entries,
                       int tokens_seen, int ballots) {
  return bytes_in(shape.format(cache_spec.kv), shape, cache_spec, entries, tokens_seen, ballots);
}

int most_held(const AttentionShape& shape, const CacheSpec& cache_spec, int entries) {
  if (!shape.window || cache_spec.keeps_hidden) return entries;
  const LayerFormat format = shape.format(cache_spec.kv);
  const int at_a_time = format.is_kivi() ? format.residual_entries : 1;
  return static_cast<int>(std::min<int64_t>(entries, int64_t{shape.most_visible()} + at_a_time));
}

int LayerCache::most_entries() const {
  int most = 0;
  for (int head = 0; head < shape().kv_heads; ++head) most = std::max(most, entries(head));
  return most;
}

std::vector<int> LayerCache::count_within(int head, std::span<const Span> spans) const {
  const std::vector<int> positions = held_positions(head);
  return list_of(spans, [&](Span span) {
    return static_cast<int>(std::ranges::count_if(positions, [&](int position) {
      return is_within({&span, 1}, position);
    }));
  });
}

std::vector<float> LayerCache::entries_by_slot(int head, EntryPart part) const {
  const int size = shape().head_dim;
  std::vector<int> rows(entries(head));
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<float> numbers(rows.size() * size);
  copy_to_host(head, part, rows, {numbers.data(), entries(head), size, size});
  return numbers;
}

void LayerCache::open_ballots(std::vector<Ballot> ballots) {
  if (ballots == ballots_) return;
  std::vector<int> sources;
  auto old = ballots_.begin();
  for (const Ballot& ballot : ballots) {
    while (old != ballots_.end() && *old < ballot) ++old;
    const bool is_open = old != ballots_.end() && *old == ballot;
    if (!is_open && ballot.first < tokens_seen())
      throw std::logic_error("a ballot was opened after its first query");
    sources.push_back(is_open ? static_cast<int>(old - ballots_.begin()) : -1);
  }
  ballots_ = std::move(ballots);
  carry_votes(sources);
}

Scores LayerCache::votes(const Ballot& ballot) const {
  const auto found = std::find(ballots_.begin(), ballots_.end(), ballot);
  if (found == ballots_.end()) throw std::logic_error("no votes were gathered for this eviction");
  return votes_at(static_cast<int>(found - ballots_.begin()));
}

bool LayerCache::set_format(const AttentionShape& shape, const KvFormat& kv, int tokens_seen) {
  const LayerFormat wanted = shape.format(kv);
  format_.is_skipped = wanted.is_skipped;
  if (wanted.stores_like(format_)) return false;
  format_ = wanted;
  format_.start = tokens_seen;
  return true;
}

CacheBytes LayerCache::counted_bytes(const CacheSpec& cache_spec, int tokens_ago,
                                     int left_out) const {
  AttentionShape one_head = shape();
  one_head.query_heads = shape().group();
  one_head.kv_heads = 1;
  const int seen = tokens_seen() - tokens_ago;
  const auto open = std::count_if(ballots_.begin(), ballots_.end(),
                                  [&](const Ballot& ballot) { return ballot.first < seen; });
  CacheBytes total;
  for (int head = 0; head < shape().kv_heads; ++head) {
    const CacheBytes own =
        bytes_in(format_, one_head, cache_spec, entries(head) - tokens_ago - left_out, seen,
                 static_cast<int>(open));
    total = {total.allocated + own.allocated, total.held + own.held, total.policy + own.policy,
             total.biases + own.biases};
  }
  return total;
}

void MomentSums::add(std::span<const float> vector) {
  thread_local std::vector<double> widened;
  widened.assign(vector.begin(), vector.end());
  const double* __restrict x = widened.data();
  double* __restrict row = sums_.data() + size_;
  ++count_;
  for (size_t i = 0; i < vector.size(); row += ++i) {
    sums_[i] += x[i];
    for (size_t j = 0; j <= i; ++j) row[j] += x[i] * x[j];
  }
}

QueryMoments moments_of(std::span<const double> sums, size_t size, int count) {
  count = std::max(count, 1);
  QueryMoments moments{std::vector<float>(size), std::vector<float>(size * size)};
  const double* product = sums.data() + size;
  for (size_t i = 0; i < size; ++i) {
    moments.mean[i] = static_cast<float>(sums[i] / count);
    for (size_t j = 0; j <= i; ++j) {
      moments.covariance[i * size + j] = moments.covariance[j * size + i] =
          static_cast<float>((*product++ - sums[i] * sums[j] / count) / count);
    }
  }
  return moments;
}

}  // namespace kvstress
