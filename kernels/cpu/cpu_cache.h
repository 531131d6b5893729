// A layer's cache for the tuned back end: a store for each head, read a tile at a time.
#pragma once

#include <span>

#include "kernels/cpu/head_store.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host/host_cache.h"

namespace kvstress {

struct CpuContext {
  const SimdKernels& simd;
  ThreadPool& threads;
  PagePools& pools;
  bool attends_in_bf16;  // Where the model's weights and the cache are both in bf16.
};

class CpuCache final : public HostCache {
 public:
  CpuCache(const AttentionShape& shape, const CacheSpec& cache_spec, CpuContext context);
  CpuCache(const CpuCache& other);

  const CpuContext& context() const { return context_; }
  int tiles(int head) const { return ceil_div(entries(head), kTileSlots); }
  // The rotation in which attention reads a head's keys. Shifted ones are in the model's own basis.
  Rotation key_rotation(int head) const {
    return is_shifted(head) ? Rotation{} : format().keys.rotation;
  }
  // As attention reads it. Valid until this thread asks for another tile.
  KeyTile tile(int head, int index, bool fetches_next) const;
  // The same for one query, of the first of these pages. `positions` stand for those of their
  // slots.
  KeyTile tile_of(int head, std::span<const int> pages, std::span<const int> positions) const;

  // That of the tile's first page: see HeadStore::page_address().
  const void* tile_address(int head, int index) const;
  float last_key_norm(int head) const;  // Of the last slot, as key_norms() has it.

  void unshare() override;
  Scores key_norms() const override;
  Scores key_cosines_with_mean() const override;

 private:
  std::unique_ptr<HostCache> clone() const override;
  int64_t allocated_bytes(int head) const override { return stores_[head]->allocated_bytes(); }
  void start_afresh(int head) override;
  void overwrite(int head, int slot, EntryPart part, const float* vector) override;
  void append(int head, int slot, const float* key, const float* value) override;
  void compact(int head, std::span<const SlotMove> moves, int keep) override;
  void copy_stored(int head, EntryPart part, std::span<const int> rows, Rows to) const override;
  void compute_attention(std::span<const Queries> queries) const override;

  // A tile may begin at any page, though attention's begin at fixed ones.
  PageOrder pages_from(int head, int first_slot, bool fetches_next) const;
  KeyTile blank_tile(int head, int first_slot) const;
  KeyTile stored_tile(int head, int first_slot, TileScratch scratch,
                      bool fetches_next = true) const;
  void decode_tile(int head, int first_slot, KeyTile& tile, TileScratch scratch) const;
  // With its keys in the model's own basis, and shifted.
  KeyTile plain_tile(int head, int first_slot) const;
  void shift_keys(int head, int first_slot, KeyTile& tile, float* scratch) const;
  template <typename Visit>
  void for_each_tile(const Visit& visit) const;

  CpuContext context_;
  std::vector<std::unique_ptr<HeadStore>> stores_;
};

}  // namespace kvstress
