#include "kernels/cpu/cpu_cache.h"

#include <cmath>
#include <utility>

#include "kernels/cpu/attention.h"

namespace kvstress {
namespace {

// A key of zeros has no direction, and is given a cosine of 0.
constexpr float kShortestLength = 1e-12F;

TileScratch scratch_of_this_thread(int head_dim) {
  thread_local Buffer scratch;
  const int floats = kTileSlots * head_dim + kWidestPanel;
  if (scratch.width < floats) scratch = allocate_host_rows(2, floats);
  return {scratch[0], scratch[1]};
}

}  // namespace

CpuCache::CpuCache(const AttentionShape& shape, const CacheSpec& cache_spec, CpuContext context)
    : HostCache(shape, cache_spec), context_(context), stores_(shape.kv_heads) {
  for (int head = 0; head < shape.kv_heads; ++head) start_afresh(head);
}

CpuCache::CpuCache(const CpuCache& other) : HostCache(other), context_(other.context_) {
  for (const std::unique_ptr<HeadStore>& store : other.stores_) stores_.push_back(store->clone());
}

std::unique_ptr<HostCache> CpuCache::clone() const { return std::make_unique<CpuCache>(*this); }

void CpuCache::start_afresh(int head) {
  stores_[head] = format().is_kivi() ? make_kivi_store(format(), context_.simd)
                                     : make_paged_store(format(), context_.simd, context_.pools);
}

void CpuCache::unshare() {
  unshare_queries();
  for (const std::unique_ptr<HeadStore>& store : stores_) store->unshare();
}

void CpuCache::append(int head, int slot, const float* key, const float* value) {
  stores_[head]->append(slot - encoded_entries(), key, value);
}

void CpuCache::overwrite(int head, int slot, EntryPart part, const float* vector) {
  stores_[head]->overwrite(slot, part, vector);
}

void CpuCache::compact(int head, std::span<const SlotMove> moves, int keep) {
  stores_[head]->compact(moves, keep);
}

PageOrder CpuCache::pages_from(int head, int first_slot, bool fetches_next) const {
  const int pages = ceil_div(entries(head) - first_slot, kPageSlots);
  return {first_slot / kPageSlots, fetches_next ? pages : std::min(pages, kTilePages)};
}

KeyTile CpuCache::blank_tile(int head, int first_slot) const {
  const Head& held = this->head(head);
  return {.slots = std::min(kTileSlots, entries(head) - first_slot),
          .head_dim = shape().head_dim,
          .positions = &held.positions[first_slot],
          .biases = held.biases.empty() ? nullptr : &held.biases[first_slot]};
}

// The store's pages begin where the encoded entries end, so they are out of step with the tile's.
void CpuCache::decode_tile(int head, int first_slot, KeyTile& tile, TileScratch scratch) const {
  const int size = tile.head_dim;
  thread_local std::vector<float> expanded;
  expanded.resize(2 * kPageSlots * size + kWidestPanel);
  KeyTile page{.slots = kPageSlots, .head_dim = size};
  for (int slot = 0; slot < tile.slots; ++slot) {
    const int offset = slot / kPageSlots * kPageSlots * size;
    tile.keys[slot / kPageSlots] = scratch.keys + offset;
    tile.values[slot / kPageSlots] = scratch.values + offset;
    float* key = scratch.keys + offset + slot % kPageSlots;
    float* value = scratch.values + slot * size;
    const int stored = first_slot + slot - encoded_entries();
    if (stored < 0) {
      decode(head, first_slot + slot, EntryPart::kKeys, key, kPageSlots);
      decode(head, first_slot + slot, EntryPart::kValues, value, 1);
      continue;
    }
    const int place = stored % kPageSlots;
    if (slot == 0 || place == 0) {
      stores_[head]->read({stored / kPageSlots, 1}, page,
                          {expanded.data(), &expanded[kPageSlots * size]});
    }
    for (int i = 0; i < size; ++i) key[i * kPageSlots] = page.keys[0][i * kPageSlots + place];
    std::copy_n(page.values[0] + place * size, size, value);
  }
}

KeyTile CpuCache::stored_tile(int head, int first_slot, TileScratch scratch,
                              bool fetches_next) const {
  KeyTile tile = blank_tile(head, first_slot);
  if (encoded_entries() > 0) {
    decode_tile(head, first_slot, tile, scratch);
    return tile;
  }
  stores_[head]->read(pages_from(head, first_slot, fetches_next), tile, scratch);
  if (format().residual != Residual::kRequantised) return tile;
  const int size = tile.head_dim;
  for (int slot = 0; slot < tile.slots; ++slot) {
    const int position = tile.positions[slot];
    copy_if_exact(head, position, EntryPart::kKeys,
                  scratch.keys + slot / kPageSlots * kPageSlots * size + slot % kPageSlots,
                  kPageSlots);
    copy_if_exact(head, position, EntryPart::kValues, scratch.values + slot * size, 1);
  }
  return tile;
}

KeyTile CpuCache::plain_tile(int head, int first_slot) const {
  const int size = shape().head_dim;
  const TileScratch scratch = scratch_of_this_thread(size);
  KeyTile tile = stored_tile(head, first_slot, scratch);
  // Rotated keys are quantised ones, so they have been expanded into the scratch.
  for (int slot = 0; slot < tile.slots; slot += kPageSlots)
    format().keys.rotation.rotate_back(scratch.keys + slot * size, size, kPageSlots);
  if (is_shifted(head)) shift_keys(head, first_slot, tile, scratch.keys);
  return tile;
}

const void* CpuCache::tile_address(int head, int index) const {
  return encoded_entries() > 0 ? nullptr : stores_[head]->page_address(index * kTilePages);
}

KeyTile CpuCache::tile(int head, int index, bool fetches_next) const {
  const int first_slot = index * kTileSlots;
  if (is_shifted(head)) return plain_tile(head, first_slot);
  const TileScratch scratch = scratch_of_this_thread(shape().head_dim);
  if (encoded_entries() == 0) {
    KeyTile tile = blank_tile(head, first_slot);
    if (stores_[head]->read_packed(pages_from(head, first_slot, fetches_next), tile, scratch))
      return tile;
  }
  return stored_tile(head, first_slot, scratch, fetches_next);
}

KeyTile CpuCache::tile_of(int head, std::span<const int> pages,
                          std::span<const int> positions) const {
  const TileScratch scratch = scratch_of_this_thread(shape().head_dim);
  KeyTile tile{.slots = std::min(kTileSlots, static_cast<int>(positions.size())),
               .head_dim = shape().head_dim,
               .positions = positions.data()};
  const PageOrder order{.count = static_cast<int>(pages.size()), .chosen = pages.data()};
  if (!stores_[head]->read_packed(order, tile, scratch)) stores_[head]->read(order, tile, scratch);
  return tile;
}

void CpuCache::shift_keys(int head, int first_slot, KeyTile& tile, float* scratch) const {
  const int page_size = kPageSlots * shape().head_dim;
  for (int slot = 0; slot < tile.slots; ++slot) {
    const int page = slot / kPageSlots;
    float* keys = scratch + page * page_size;
    if (tile.keys[page] != keys) std::copy_n(std::exchange(tile.keys[page], keys), page_size, keys);
    shape().rotary->shift(keys + slot % kPageSlots, kPageSlots,
                          this->head(head).shifts[first_slot + slot]);
  }
}

void CpuCache::copy_stored(int head, EntryPart part, std::span<const int> rows, Rows to) const {
  const int size = shape().head_dim;
  const int first = entries(head) - static_cast<int>(rows.size());
  for (int start = first - first % kPageSlots; start < entries(head); start += kTileSlots) {
    const KeyTile tile = stored_tile(head, start, scratch_of_this_thread(size));
    const int skipped = first - start;
    for (int slot = std::max(0, skipped); slot < tile.slots; ++slot) {
      float* row = to[rows[slot - skipped]];
      if (part == EntryPart::kValues) {
        std::copy_n(tile.values[slot / kPageSlots] + slot % kPageSlots * size, size, row);
        continue;
      }
      const float* key = tile.keys[slot / kPageSlots] + slot % kPageSlots;
      for (int i = 0; i < size; ++i) row[i] = key[i * kPageSlots];
    }
  }
}

void CpuCache::compute_attention(std::span<const Queries> queries) const {
  std::vector<HeadAttention> work;
  work.reserve(queries.size());
  for (const Queries& run : queries) work.push_back({this, run});
  run_attention(context_, work);
}

template <typename Visit>
void CpuCache::for_each_tile(const Visit& visit) const {
  int most = 0;
  for (int head = 0; head < shape().kv_heads; ++head) most = std::max(most, tiles(head));
  context_.threads.run(shape().kv_heads * most, [&](int item) {
    const int head = item / most;
    const int index = item % most;
    if (index < tiles(head)) visit(head, index * kTileSlots, plain_tile(head, index * kTileSlots));
  });
}

Scores CpuCache::key_norms() const {
  Scores scores = zero_scores();
  for_each_tile([&](int head, int first_slot, const KeyTile& keys) {
    context_.simd.key_norms(keys, scores.values[head] + first_slot);
  });
  return scores;
}

float CpuCache::last_key_norm(int head) const {
  const int last = entries(head) - 1;
  float norms[kPageSlots];
  context_.simd.key_norms(plain_tile(head, last - last % kPageSlots), norms);
  return norms[last % kPageSlots];
}

Scores CpuCache::key_cosines_with_mean() const {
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
