#include "kernels/layer_cache.h"

#include <cassert>

#include "kernels/moment_count.h"

namespace kvstress {

bool Needs::agrees_with(const Needs& other) const {
  return kv == other.kv && (!query_moments_from || !other.query_moments_from ||
                            query_moments_from == other.query_moments_from);
}

Needs Needs::operator|(const Needs& other) const {
  assert(agrees_with(other));
  return {std::max(recent_queries, other.recent_queries),
          attention_sums || other.attention_sums,
          reindex || other.reindex,
          query_moments_from ? query_moments_from : other.query_moments_from,
          kv,
          std::max(state_per_entry, other.state_per_entry)};
}

CacheBytes cache_bytes(const AttentionShape& shape, const Needs& needs, int entries,
                       int tokens_seen) {
  constexpr int64_t kWord = 4;
  const int words_per_entry =
      int{needs.attention_sums} + int{needs.reindex} + needs.state_per_entry;
  const int queries = std::min(needs.recent_queries, tokens_seen);
  const int moments = needs.query_moments_from ? moment_count(shape.head_dim) : 0;  // In double.
  return {
      .allocated =
          shape.kv_heads * head_bytes(needs.kv, shape.head_dim, round_up(entries, kPageSlots)),
      .held = shape.kv_heads * head_bytes(needs.kv, shape.head_dim, entries),
      .policy = kWord * queries * shape.query_width() +
                kWord * words_per_entry * entries * shape.kv_heads +
                2 * kWord * moments * shape.query_heads,
  };
}

int LayerCache::most_entries() const {
  int most = 0;
  for (int head = 0; head < shape().kv_heads; ++head) most = std::max(most, entries(head));
  return most;
}

CacheBytes LayerCache::counted_bytes(const Needs& needs, int tokens_ago) const {
  AttentionShape one_head = shape();
  one_head.query_heads = shape().group();
  one_head.kv_heads = 1;
  CacheBytes total;
  for (int head = 0; head < shape().kv_heads; ++head) {
    const CacheBytes own =
        cache_bytes(one_head, needs, entries(head) - tokens_ago, tokens_seen() - tokens_ago);
    total = {total.allocated + own.allocated, total.held + own.held, total.policy + own.policy};
  }
  return total;
}

}  // namespace kvstress
