#include "kernels/host/host_cache.h"

#include <cassert>
#include <numeric>

#include "kernels/formats/floats.h"

namespace kvstress {
namespace {

template <typename T>
void compact_list(std::vector<T>& by_slot, std::span<const SlotMove> moves, int keep) {
  if (by_slot.empty()) return;
  for (const SlotMove& move : moves) by_slot[move.to] = by_slot[move.from];
  by_slot.resize(keep);
}

// For a format whose slots must stay in the order of positions.
Selection drop_oldest(int entries, int keep) {
  Selection selection;
  for (int slot = 0; slot < keep; ++slot) selection.moves.push_back({entries - keep + slot, slot});
  return selection;
}

}  // namespace

void AttentionTally::add_votes(int position, int first_slot, std::span<const float> shares) const {
  for (size_t index = 0; index < ballots.size(); ++index) {
    if (!ballots[index].takes(position)) continue;
    const float threshold = ballots[index].threshold;
    VoteCount* counts = votes[index].data() + first_slot;
    for (size_t slot = 0; slot < shares.size(); ++slot) counts[slot] += shares[slot] >= threshold;
  }
}

HostCache::HostCache(const AttentionShape& shape, const CacheSpec& cache_spec)
    : shape_(shape),
      cache_spec_(cache_spec),
      heads_(shape.kv_heads),
      queries_(std::make_shared<std::vector<float>>()) {
  assert(!cache_spec.reindex || shape.rotary != nullptr);
  set_format(shape, cache_spec.kv, 0);
  if (!cache_spec.query_moments_from) return;
  for (Head& head : heads_) head.moments.assign(shape.group(), MomentSums(shape.head_dim));
}

void HostCache::admit(Rows qkv) {
  assert(qkv.count <= format().tokens_at_once(tokens_seen_));
  if (format().is_residual_full(tokens_seen_)) {
    for (int head = 0; head < shape_.kv_heads; ++head) requantise(head);
  }
  admit_queries(qkv);
  for (int head = 0; head < shape_.kv_heads; ++head)
    admit_entries(head, {tokens_seen_ - qkv.count, tokens_seen_});
}

void HostCache::admit_entries(int head, Span positions) {
  Head& held = heads_[head];
  for (int position = positions.begin; position < positions.end; ++position)
    held.positions.push_back(position);
  if (cache_spec_.attention_sums) held.attention_sums.resize(held.positions.size());
  if (cache_spec_.biases) held.biases.resize(held.positions.size());
  if (cache_spec_.reindex) held.shifts.resize(held.positions.size());
  for (std::vector<VoteCount>& counts : held.votes) counts.resize(held.positions.size());
}

void HostCache::admit_queries(Rows qkv) {
  const int first = tokens_seen_;
  tokens_seen_ += qkv.count;
  assert(tokens_seen_ < 1 << kPositionBits);
  const int history = cache_spec_.recent_queries;
  if (history == 0) return;
  unshare_queries();
  const size_t width = shape_.query_width();
  const size_t size = width * std::min(history, tokens_seen_);
  // Left alone, a vector's growth could take twice the ring.
  if (size > queries_->capacity()) queries_->reserve(std::min(2 * size, width * history));
  queries_->resize(size);
  for (int row = std::max(0, qkv.count - history); row < qkv.count; ++row) {
    std::copy_n(qkv[row], width, queries_->data() + width * ((first + row) % history));
  }
}

void HostCache::unshare_queries() {
  if (!is_sole_owner(queries_)) queries_ = std::make_shared<std::vector<float>>(*queries_);
}

void HostCache::requantise(int head) {
  const HeadEntries held = stored_entries(head);
  start_afresh(head);
  heads_[head].exact.clear();
  for (int slot = 0; slot < entries(head); ++slot)
    append(head, slot, held.keys[slot], held.values[slot]);
}

void HostCache::put(int head, int slot, const float* key, const float* value, bool is_new) {
  const bool waits = is_new && format().residual == Residual::kRequantised;
  if (!waits && !format().keys.rotation && !format().values.rotation)
    return append(head, slot, key, value);
  const int size = shape_.head_dim;
  thread_local std::vector<float> both;
  both.assign(key, key + size);
  both.insert(both.end(), value, value + size);
  format().keys.rotation.rotate(both.data(), size);
  format().values.rotation.rotate(&both[size], size);
  append(head, slot, both.data(), &both[size]);
  if (!waits) return;
  const NumberType type = format().keys.arithmetic;
  std::vector<std::byte>& exact = heads_[head].exact;
  for (const float number : both) {
    const uint32_t bits = narrow_float(float_type_of(type), number);
    const auto* bytes = reinterpret_cast<const std::byte*>(&bits);
    exact.insert(exact.end(), bytes, bytes + bytes_of(type));
  }
}

void HostCache::copy_if_exact(int head, int position, EntryPart part, float* to, int stride) const {
  const int token = position - tokens_seen_ + format().exact_tokens(tokens_seen_);
  if (token < 0) return;
  const int size = shape_.head_dim;
  const size_t first = size * (size_t{2} * token + size_t{part == EntryPart::kValues});
  for (int i = 0; i < size; ++i)
    to[i * stride] = widen(format().keys.arithmetic, heads_[head].exact.data(), first + i);
}

void HostCache::store(int head, Rows qkv) {
  const int size = shape_.head_dim;
  std::vector<float> unrotated;
  for (int token = 0; token < qkv.count; ++token) {
    const float* key = qkv[token] + shape_.query_width() + head * size;
    put(head, entries(head) - qkv.count + token, key, key + shape_.kv_width(), /*is_new=*/true);

    const int position = heads_[head].positions[entries(head) - qkv.count + token];
    if (!cache_spec_.query_moments_from || position < *cache_spec_.query_moments_from) continue;
    for (int member = 0; member < shape_.group(); ++member) {
      const float* query = qkv[token] + (head * shape_.group() + member) * size;
      unrotated.assign(query, query + size);
      if (shape_.rotary != nullptr) shape_.rotary->shift(unrotated.data(), 1, -position);
      heads_[head].moments[member].add(unrotated);
    }
  }
}

HostCache::Queries HostCache::newest_queries(int head, Rows qkv, Rows out) {
  const int width = shape_.group() * shape_.head_dim;
  return {
      .head = head,
      .rows = qkv.columns(head * width, width),
      .first_position = tokens_seen_ - qkv.count,
      .out = out.columns(head * width, width),
      .tally = {.totals = cache_spec_.attention_sums ? heads_[head].attention_sums.data() : nullptr,
                .ballots = ballots(),
                .votes = ballots().empty() ? nullptr : heads_[head].votes.data()},
  };
}

CacheBytes HostCache::bytes(int tokens_ago) const {
  CacheBytes total = counted_bytes(cache_spec_, tokens_ago, encoded_entries());
  total.held += encoded_bytes_;
  total.allocated += encoded_bytes_;
  if (tokens_ago > 0) return total;
  total.allocated = encoded_bytes_;
  for (int head = 0; head < shape_.kv_heads; ++head)
    total.allocated += allocated_bytes(head) + std::ssize(heads_[head].exact);
  return total;
}

std::unique_ptr<LayerCache> HostCache::fork(const CacheSpec& cache_spec) const {
  assert(cache_spec.recent_queries <= cache_spec_.recent_queries);
  assert(cache_spec.attention_sums <= cache_spec_.attention_sums &&
         cache_spec.reindex <= cache_spec_.reindex);
  assert(!cache_spec.query_moments_from ||
         cache_spec.query_moments_from == cache_spec_.query_moments_from);
  assert(cache_spec.kv == cache_spec_.kv || (!cache_spec_.kv.is_kivi() && encoded_.empty()));
  std::unique_ptr<HostCache> copy = clone();
  copy->keep_queries(cache_spec.recent_queries);
  copy->cache_spec_ = cache_spec;
  for (Head& head : copy->heads_) {
    if (!cache_spec.attention_sums) head.attention_sums = std::vector<float>();
    head.biases.resize(cache_spec.biases ? head.positions.size() : 0);
    if (!cache_spec.reindex) head.shifts = std::vector<int>();
    if (!cache_spec.query_moments_from) head.moments.clear();
  }
  if (cache_spec.kv == cache_spec_.kv || !copy->set_format(shape_, cache_spec.kv, tokens_seen_))
    return copy;
  for (int head = 0; head < shape_.kv_heads; ++head) {
    const HeadEntries held = stored_entries(head);
    copy->start_afresh(head);
    copy->heads_[head].exact.clear();
    // KIVI groups neighbouring tokens, which a sliding window has moved apart.
    const std::vector<int> order =
        copy->format().is_kivi() ? slots_by_position(heads_[head].positions) : std::vector<int>();
    for (int slot = 0; slot < entries(head); ++slot) {
      const int from = order.empty() ? slot : order[slot];
      format().keys.rotation.rotate_back(held.keys[from], shape_.head_dim);
      format().values.rotation.rotate_back(held.values[from], shape_.head_dim);
      copy->put(head, slot, held.keys[from], held.values[from], /*is_new=*/false);
      copy->heads_[head].positions[slot] = heads_[head].positions[from];
    }
  }
  return copy;
}

void HostCache::keep_queries(int count) {
  if (count == cache_spec_.recent_queries) return;
  const size_t width = shape_.query_width();
  const int kept = std::min(count, tokens_seen_);
  auto ring = std::make_shared<std::vector<float>>(width * kept);
  for (int position = tokens_seen_ - kept; position < tokens_seen_; ++position) {
    std::copy_n(queries_->data() + width * (position % cache_spec_.recent_queries), width,
                ring->data() + width * (position % count));
  }
  queries_ = std::move(ring);
}

void HostCache::evict(const Scores& scores, std::span<const int> keep, Protection protection) {
  for (int head = 0; head < shape_.kv_heads; ++head) {
    if (keep[head] >= entries(head)) continue;
    evict_from(head,
               format().is_kivi() ? drop_oldest(entries(head), keep[head])
                                  : select_survivors(scores.values[head], heads_[head].positions,
                                                     keep[head], tokens_seen_, protection),
               keep[head], protection.first_visible);
  }
}

void HostCache::evict_from(int head, const Selection& selection, int keep, int first_visible) {
  assert(encoded_.empty());
  Head& held = heads_[head];
  const auto is_hidden = [&](int position) { return position < first_visible; };
  const int64_t hidden = first_visible > 0 ? std::ranges::count_if(held.positions, is_hidden) : 0;
  held.evictions.evicted += std::max<int64_t>(0, entries(head) - keep - hidden);
  held.evictions.by_ties += selection.ties;
  compact(head, selection.moves, keep);
  compact_list(held.positions, selection.moves, keep);
  compact_list(held.attention_sums, selection.moves, keep);
  compact_list(held.biases, selection.moves, keep);
  for (std::vector<VoteCount>& counts : held.votes) compact_list(counts, selection.moves, keep);
  if (cache_spec_.reindex) update_shifts(head);
}

EvictionCounts HostCache::evictions() const {
  EvictionCounts total;
  for (const Head& head : heads_)
    total = {total.evicted + head.evictions.evicted, total.by_ties + head.evictions.by_ties};
  return total;
}

void HostCache::carry_votes(std::span<const int> sources) {
  for (Head& head : heads_) {
    std::vector<std::vector<VoteCount>> votes;
    votes.reserve(sources.size());
    for (const int source : sources) {
      votes.push_back(source >= 0 ? std::move(head.votes[source])
                                  : std::vector<VoteCount>(head.positions.size()));
    }
    head.votes = std::move(votes);
  }
}

Scores HostCache::votes_at(int index) const {
  Scores scores = zero_scores();
  for (int head = 0; head < shape_.kv_heads; ++head)
    std::copy_n(heads_[head].votes[index].data(), entries(head), scores.values[head]);
  return scores;
}

void HostCache::update_shifts(int head) {
  heads_[head].shifts.resize(entries(head));
  int place = tokens_seen_ - entries(head);
  heads_[head].has_gaps =
      std::ranges::any_of(heads_[head].positions, [&](int position) { return position < place; });
  for (const int slot : slots_by_position(heads_[head].positions)) {
    heads_[head].shifts[slot] = place++ - heads_[head].positions[slot];
  }
}

int HostCache::query_shift(int head, int position) const {
  if (!is_shifted(head)) return 0;
  const Head& held = heads_[head];
  int place = -1;
  for (size_t slot = 0; slot < held.positions.size(); ++slot) {
    if (held.positions[slot] > position) continue;
    place = std::max(place, held.positions[slot] + held.shifts[slot]);
  }
  return place < 0 ? 0 : place - position;
}

Scores HostCache::zero_scores() const {
  Scores scores{allocate_host_rows(shape_.kv_heads, most_entries())};
  std::fill_n(scores.values.data, scores.values.count * scores.values.stride, 0.0F);
  return scores;
}

Scores HostCache::positions() const {
  Scores scores = zero_scores();
  for (int head = 0; head < shape_.kv_heads; ++head) {
    std::copy_n(heads_[head].positions.data(), entries(head), scores.values[head]);
  }
  return scores;
}

Scores HostCache::attention_sums() const {
  assert(cache_spec_.attention_sums);
  Scores scores = zero_scores();
  for (int head = 0; head < shape_.kv_heads; ++head) {
    std::copy_n(heads_[head].attention_sums.data(), entries(head), scores.values[head]);
  }
  return scores;
}

HostCache::Queries HostCache::stored_queries(int head, int position, int most) const {
  const int history = cache_spec_.recent_queries;
  assert(tokens_seen_ - position <= history);
  const int width = shape_.group() * shape_.head_dim;
  const Rows ring{queries_->data(), history, shape_.query_width(), shape_.query_width()};
  const int count = std::min({most, tokens_seen_ - position, history - position % history});
  return {head, ring.slice(position % history, count).columns(head * width, width), position};
}

Scores HostCache::tally_recent(int queries, std::optional<float> vote_threshold) const {
  Scores scores = zero_scores();
  std::vector<Queries> runs;
  for (int head = 0; head < shape_.kv_heads; ++head) {
    for (int position = std::max(0, tokens_seen_ - queries); position < tokens_seen_;
         position += runs.back().rows.count) {
      runs.push_back(stored_queries(head, position, queries));
      runs.back().tally = {scores.values[head], vote_threshold};
    }
  }
  compute_attention(runs);
  return scores;
}

HostCache::HeadEntries HostCache::stored_entries(int head, int first_slot) const {
  const int count = entries(head) - first_slot;
  std::vector<int> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  HeadEntries held{allocate_host_rows(count, shape_.head_dim),
                   allocate_host_rows(count, shape_.head_dim)};
  copy_stored(head, EntryPart::kKeys, rows, held.keys);
  copy_stored(head, EntryPart::kValues, rows, held.values);
  return held;
}

void HostCache::restore(int head, int slot, EntryPart part, float* stored) const {
  (part == EntryPart::kValues ? format().values : format().keys)
      .rotation.rotate_back(stored, shape_.head_dim);
  if (shape_.rotary == nullptr) return;
  if (part == EntryPart::kUnrotatedKeys) {
    shape_.rotary->shift(stored, 1, -heads_[head].positions[slot]);
  } else if (part == EntryPart::kKeys && is_shifted(head)) {
    shape_.rotary->shift(stored, 1, heads_[head].shifts[slot]);
  }
}

void HostCache::copy_to_host(int head, EntryPart part, std::span<const int> rows, Rows to) const {
  copy_stored(head, part, rows, to);
  int slot = entries(head) - static_cast<int>(rows.size());
  for (const int row : rows) restore(head, slot++, part, to[row]);
}

std::vector<float> HostCache::recent_queries(int count) const {
  assert(count <= std::min(cache_spec_.recent_queries, tokens_seen_));
  const size_t width = shape_.query_width();
  std::vector<float> queries;
  queries.reserve(width * count);
  for (int position = tokens_seen_ - count; position < tokens_seen_; ++position) {
    const float* row = queries_->data() + width * (position % cache_spec_.recent_queries);
    queries.insert(queries.end(), row, row + width);
  }
  return queries;
}

QueryMoments HostCache::query_moments(int query_head) const {
  return heads_[query_head / shape_.group()].moments.at(query_head % shape_.group()).moments();
}

Scores HostCache::mean_recent_attention(int queries) const {
  Scores scores = tally_recent(queries, std::nullopt);
  const auto count = static_cast<float>(std::min(queries, tokens_seen_));
  for (int head = 0; head < shape_.kv_heads; ++head) {
    for (float& score : std::span(scores.values[head], entries(head))) score /= count;
  }
  return scores;
}

Scores HostCache::count_votes(int queries, float threshold) const {
  return tally_recent(queries, threshold);
}

Scores HostCache::negated(Scores scores) const {
  for (int head = 0; head < shape_.kv_heads; ++head) {
    for (float& score : std::span(scores.values[head], entries(head))) score = -score;
  }
  return scores;
}

Scores HostCache::mean_over_heads(Scores scores) const {
  const std::span<float> mean(scores.values[0], entries(0));
  for (int head = 1; head < shape_.kv_heads; ++head) {
    assert(heads_[head].positions == heads_[0].positions);
    const float* own = scores.values[head];
    for (size_t slot = 0; slot < mean.size(); ++slot) mean[slot] += own[slot];
  }
  for (float& score : mean) score /= static_cast<float>(shape_.kv_heads);
  for (int head = 1; head < shape_.kv_heads; ++head) {
    std::copy(mean.begin(), mean.end(), scores.values[head]);
  }
  return scores;
}

Scores HostCache::pooled(Scores scores, Pooling pooling, int width, int recent) const {
  const int reach = width / 2;
  for (int head = 0; head < shape_.kv_heads; ++head) {
    std::vector<int> slots = slots_by_position(heads_[head].positions);
    std::erase_if(slots,
                  [&](int slot) { return heads_[head].positions[slot] >= tokens_seen_ - recent; });
    std::vector<float> padded(slots.size() + 2 * reach);
    for (size_t i = 0; i < slots.size(); ++i) padded[reach + i] = scores.values[head][slots[i]];
    for (size_t i = 0; i < slots.size(); ++i) {
      const float* first = &padded[i];
      scores.values[head][slots[i]] =
          pooling == Pooling::kMax
              ? *std::max_element(first, first + width)
              : std::accumulate(first, first + width, 0.0F) / static_cast<float>(width);
    }
  }
  return scores;
}

}  // namespace kvstress
