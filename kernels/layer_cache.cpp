#include "kernels/layer_cache.h"

namespace kvstress {

CacheBytes cache_bytes(const AttentionShape& shape, const Needs& needs, int entries,
                       int tokens_seen) {
  constexpr int64_t kWord = 4;
  const int64_t entry_bytes = 2 * kWord * shape.kv_width();
  const int words_per_entry = int{needs.attention_sums} + int{needs.reindex};
  const int queries = std::min(needs.recent_queries, tokens_seen);
  return {
      .allocated = entry_bytes * round_up(entries, kPageSlots),
      .held = entry_bytes * entries,
      .policy = kWord * queries * shape.query_width() +
                kWord * words_per_entry * entries * shape.kv_heads,
  };
}

}  // namespace kvstress
