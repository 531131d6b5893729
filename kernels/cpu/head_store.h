// One KV head's keys and values, in the cache's number type.
#pragma once

#include <memory>
#include <span>

#include "kernels/cpu/page_pool.h"
#include "kernels/cpu/simd_kernels.h"

namespace kvstress {

// Room for one tile in f32. Values may be read a panel past their end.
struct TileScratch {
  float* keys;
  float* values;
};

// The pages that attention has still to read, of which a tile takes the first: a run of them, or
// some that were chosen.
struct PageOrder {
  int first = 0;
  int count = 0;
  const int* chosen = nullptr;

  int operator[](int index) const { return chosen != nullptr ? chosen[index] : first + index; }
};

class HeadStore {
 public:
  virtual ~HeadStore() = default;

  virtual std::unique_ptr<HeadStore> clone() const = 0;
  virtual void unshare() = 0;
  virtual int64_t allocated_bytes() const = 0;

  // `slot` is the number of entries held so far.
  virtual void append(int slot, const float* key, const float* value) = 0;
  // Only a store without a residual can.
  virtual void overwrite(int slot, EntryPart part, const float* vector) = 0;
  // Makes the moves, then frees every slot from `keep` on.
  virtual void compact(std::span<const SlotMove> moves, int keep) = 0;
  // Points the tile at its slots' keys and values in f32, expanded into `scratch` if need be.
  virtual void read(PageOrder order, KeyTile& tile, TileScratch scratch) const = 0;
  // Points it at them as they are stored, if attention can read them so, and says whether it did.
  virtual bool read_packed(PageOrder order, KeyTile& tile, TileScratch scratch) const = 0;
  // The same in all the forks that share the page. Null in a store that shares none.
  virtual const void* page_address(int page) const = 0;
};

// Pages of kPageSlots entries, which forks share until one of them writes.
std::unique_ptr<HeadStore> make_paged_store(const LayerFormat& format, const SimdKernels& simd,
                                            PagePools& pools);
// KIVI's layout. It can lose only its first slots, whole residuals at a time.
std::unique_ptr<HeadStore> make_kivi_store(const LayerFormat& format, const SimdKernels& simd);

}  // namespace kvstress
