// Keys and values in pages of kPageSlots slots. Forks share a page until one of them writes to it.
#pragma once

#include "kernels/cpu/page_pool.h"
#include "kernels/cpu/simd_kernels.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host/host_cache.h"

namespace kvstress {

struct CpuContext {
  const SimdKernels& simd;
  ThreadPool& threads;
};

class PagedCache final : public HostCache {
 public:
  // Values come first: kernels read up to a panel past a value's end, and then stay in the page.
  static int page_floats(int head_dim) {
    return kPageSlots * head_dim + std::max(kPageSlots * head_dim, kWidestPanel);
  }

  PagedCache(const AttentionShape& shape, const Needs& needs, CpuContext context, PagePool& pool);

  // One head of the tokens just admitted. Heads may be stored side by side.
  void store(int head, Rows qkv);
  int tiles(int head) const { return ceil_div(entries(head), kTileSlots); }
  // Valid until this thread asks for another tile.
  KeyTile tile(int head, int index) const;

  void unshare() override;
  Scores key_norms() const override;
  Scores key_cosines_with_mean() const override;

 private:
  std::unique_ptr<HostCache> clone() const override;
  int allocated_slots(int head) const override;
  void compact(int head, std::span<const SlotMove> moves, int keep) override;
  void recompute_attention(std::span<const Queries> queries) const override;

  int keys_offset() const { return kPageSlots * shape().head_dim; }
  // Returns the page that was shared, if it was.
  PagePool::Page make_own(PagePool::Page& page);
  void write(int head, int slot, const float* key, int key_stride, const float* value);
  void shift_keys(int head, int first_slot, KeyTile& tile) const;
  template <typename Visit>
  void for_each_tile(const Visit& visit) const;

  CpuContext context_;
  PagePool* pool_;
  std::vector<std::vector<PagePool::Page>> pages_;  // [head][slot / kPageSlots]
};

}  // namespace kvstress
