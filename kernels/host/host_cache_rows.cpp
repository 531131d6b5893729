// A HostCache's entries, queries and attention as buffers, in the order of positions.
#include <algorithm>

#include "kernels/host/host_cache.h"

namespace kvstress {

Buffer HostCache::read_in_order(int head, EntryPart part, std::span<const Span> places) const {
  const std::vector<int> order = slots_by_position(heads_[head].positions);
  const int count = total_size(places);
  std::vector<int> rows(order.size(), count);  // The entries that are not wanted share a spare row.
  int row = 0;
  int first_slot = entries(head);
  for (const Span span : places) {
    for (const int slot : std::span(order).subspan(span.begin, size_of(span))) {
      rows[slot] = row++;
      first_slot = std::min(first_slot, slot);
    }
  }
  Buffer chosen = allocate_host_rows(count + 1, shape_.head_dim);
  copy_stored(head, part, std::span(rows).subspan(first_slot), chosen);
  for (int slot = first_slot; slot < entries(head); ++slot) {
    if (rows[slot] < count) restore(head, slot, part, chosen[rows[slot]]);
  }
  chosen.count = count;
  return chosen;
}

Buffer HostCache::read_queries(int head, Span positions) const {
  const int size = shape_.head_dim;
  Buffer queries = allocate_host_rows(size_of(positions) * shape_.group(), size);
  for (int row = 0; row < queries.count; ++row) {
    const Rows group = stored_queries(head, positions.begin + row / shape_.group(), 1).rows;
    std::copy_n(group[0] + row % shape_.group() * size, size, queries[row]);
  }
  return queries;
}

Buffer HostCache::recent_attention(int head, Span positions) const {
  const int group = shape_.group();
  Buffer attention = allocate_host_rows(size_of(positions) * group, entries(head));
  std::vector<Queries> runs;
  for (int position = positions.begin; position < positions.end;
       position += runs.back().rows.count) {
    Queries& run = runs.emplace_back(stored_queries(head, position, positions.end - position));
    run.attention = attention.slice((position - positions.begin) * group, run.rows.count * group);
  }
  compute_attention(runs);
  if (std::ranges::is_sorted(heads_[head].positions)) return attention;
  const std::vector<int> order = slots_by_position(heads_[head].positions);
  std::vector<float> by_slot;
  for (int row = 0; row < attention.count; ++row) {
    by_slot.assign(attention[row], attention[row] + attention.width);
    std::ranges::transform(order, attention[row], [&](int slot) { return by_slot[slot]; });
  }
  return attention;
}

}  // namespace kvstress
