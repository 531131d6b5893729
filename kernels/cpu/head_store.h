// One KV head's keys and values, in the cache's number type, and the pages that hold them.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "kernels/cpu/simd_kernels.h"

namespace kvstress {

// Blocks of one size. A page that is let go serves the next request, so evicted memory is reused
// and a long run touches fresh memory only at its peak. The pool must outlive its pages.
class PagePool {
 public:
  using Page = std::shared_ptr<std::byte>;

  explicit PagePool(size_t page_bytes) : page_bytes_(page_bytes) {}

  // Its content is whatever was left in it.
  Page take();
  // Gives back to the system each slab that has no page in use, and returns how many pages that is.
  size_t release_idle();

 private:
  size_t pages_per_slab() const;
  void grow();

  size_t page_bytes_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<void>> slabs_;
  std::vector<std::byte*> free_;
};

// A pool for each number type in use.
class PagePools {
 public:
  PagePool& of_size(size_t page_bytes);
  // Pages of one size cannot serve another, so idle pools would add up past a memory limit.
  void release_idle();

 private:
  std::mutex mutex_;
  std::map<size_t, PagePool> pools_;
};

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
