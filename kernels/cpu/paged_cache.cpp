#include "kernels/cpu/paged_cache.h"

#include <cmath>
#include <utility>

#include "kernels/cpu/attention.h"

namespace kvstress {
namespace {

// A key of zeros has no direction, and is given a cosine of 0.
constexpr float kShortestLength = 1e-12F;

}  // namespace

PagedCache::PagedCache(const AttentionShape& shape, const Needs& needs, CpuContext context,
                       PagePool& pool)
    : HostCache(shape, needs), context_(context), pool_(&pool), pages_(shape.kv_heads) {}

std::unique_ptr<HostCache> PagedCache::clone() const { return std::make_unique<PagedCache>(*this); }

int PagedCache::allocated_slots(int head) const {
  return static_cast<int>(pages_[head].size()) * kPageSlots;
}

PagePool::Page PagedCache::make_own(PagePool::Page& page) {
  if (is_sole_owner(page)) return nullptr;
  PagePool::Page shared = std::exchange(page, pool_->take());
  std::copy_n(shared.get(), pool_->page_floats(), page.get());
  return shared;
}

void PagedCache::unshare() {
  for (std::vector<PagePool::Page>& head : pages_) {
    for (PagePool::Page& page : head) make_own(page);
  }
}

void PagedCache::write(int head, int slot, const float* key, int key_stride, const float* value) {
  if (slot == allocated_slots(head)) pages_[head].push_back(pool_->take());
  PagePool::Page& page = pages_[head][slot / kPageSlots];
  const PagePool::Page shared = make_own(page);  // `key` and `value` may point into it.
  const int size = shape().head_dim;
  float* keys = page.get() + keys_offset() + slot % kPageSlots;
  for (int i = 0; i < size; ++i) keys[i * kPageSlots] = key[i * key_stride];
  std::copy_n(value, size, page.get() + slot % kPageSlots * size);
}

void PagedCache::store(int head, Rows qkv) {
  const int first_slot = entries(head) - qkv.count;
  for (int token = 0; token < qkv.count; ++token) {
    const float* key = qkv[token] + shape().query_width() + head * shape().head_dim;
    write(head, first_slot + token, key, 1, key + shape().kv_width());
  }
}

void PagedCache::compact(int head, std::span<const SlotMove> moves, int keep) {
  for (const SlotMove& move : moves) {
    const float* page = pages_[head][move.from / kPageSlots].get();
    const int place = move.from % kPageSlots;
    write(head, move.to, page + keys_offset() + place, kPageSlots, page + place * shape().head_dim);
  }
  pages_[head].resize(ceil_div(keep, kPageSlots));
}

KeyTile PagedCache::tile(int head, int index) const {
  const int first_slot = index * kTileSlots;
  KeyTile tile{.slots = std::min(kTileSlots, entries(head) - first_slot),
               .head_dim = shape().head_dim,
               .positions = &this->head(head).positions[first_slot]};
  const std::span pages = std::span(pages_[head]).subspan(index * kTilePages);
  for (size_t page = 0; page < std::min<size_t>(pages.size(), kTilePages); ++page) {
    tile.values[page] = pages[page].get();
    tile.keys[page] = pages[page].get() + keys_offset();
    if (page + kTilePages < pages.size()) {
      tile.next_keys[page] = pages[page + kTilePages].get() + keys_offset();
    }
  }
  if (is_shifted(head)) shift_keys(head, first_slot, tile);
  return tile;
}

void PagedCache::shift_keys(int head, int first_slot, KeyTile& tile) const {
  thread_local std::vector<float> moved;
  const int page_size = kPageSlots * shape().head_dim;
  moved.resize(kTilePages * page_size);
  for (int slot = 0; slot < tile.slots; ++slot) {
    const int page = slot / kPageSlots;
    float* keys = &moved[page * page_size];
    if (slot % kPageSlots == 0) std::copy_n(std::exchange(tile.keys[page], keys), page_size, keys);
    shape().rotary->shift(keys + slot % kPageSlots, kPageSlots,
                          this->head(head).shifts[first_slot + slot]);
  }
}

void PagedCache::recompute_attention(std::span<const Queries> queries) const {
  std::vector<HeadAttention> work;
  work.reserve(queries.size());
  for (const Queries& run : queries) work.push_back({this, run});
  run_attention(context_, work);
}

template <typename Visit>
void PagedCache::for_each_tile(const Visit& visit) const {
  int most = 0;
  for (int head = 0; head < shape().kv_heads; ++head) most = std::max(most, tiles(head));
  context_.threads.run(shape().kv_heads * most, [&](int item) {
    const int head = item / most;
    const int index = item % most;
    if (index < tiles(head)) visit(head, index * kTileSlots, tile(head, index));
  });
}

Scores PagedCache::key_norms() const {
  Scores scores = zero_scores();
  for_each_tile([&](int head, int first_slot, const KeyTile& keys) {
    context_.simd.key_norms(keys, scores.values[head] + first_slot);
  });
  return scores;
}

Scores PagedCache::key_cosines_with_mean() const {
  const int size = shape().head_dim;
  // [head][tile][component]: summed tile by tile, so that threads cannot change the order.
  std::vector<std::vector<float>> sums(shape().kv_heads);
  for (int head = 0; head < shape().kv_heads; ++head) sums[head].resize(tiles(head) * size);
  const Scores inverse_norms = key_norms();
  for_each_tile([&](int head, int first_slot, const KeyTile& keys) {
    const std::span weights(inverse_norms.values[head] + first_slot, keys.slots);
    for (float& norm : weights) norm = 1 / std::max(norm, kShortestLength);
    context_.simd.sum_keys(keys, weights.data(), &sums[head][first_slot / kTileSlots * size]);
  });

  std::vector<std::vector<float>> directions(shape().kv_heads, std::vector<float>(size));
  for (int head = 0; head < shape().kv_heads; ++head) {
    std::vector<float>& direction = directions[head];
    for (size_t i = 0; i < sums[head].size(); ++i) direction[i % size] += sums[head][i];
    float squares = 0;
    for (const float component : direction) squares += component * component;
    for (float& component : direction) component /= std::max(std::sqrt(squares), kShortestLength);
  }

  Scores scores = zero_scores();
  for_each_tile([&](int head, int first_slot, const KeyTile& keys) {
    float* cosines = scores.values[head] + first_slot;
    context_.simd.key_products(keys, directions[head].data(), cosines);
    for (int slot = 0; slot < keys.slots; ++slot) {
      cosines[slot] *= inverse_norms.values[head][first_slot + slot];
    }
  });
  return scores;
}

}  // namespace kvstress
