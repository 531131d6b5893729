#include "kernels/cpu/page_pool.h"

#include <algorithm>

#include "kernels/host/host_memory.h"

namespace kvstress {

PagePool::PagePool(int page_floats) : page_floats_(page_floats) {}

void PagePool::grow() {
  constexpr size_t kSlabBytes = size_t{4} << 20;
  const size_t page_bytes = sizeof(float) * page_floats_;
  const size_t pages = std::max<size_t>(1, kSlabBytes / page_bytes);
  // Room for every page, so that giving one back never allocates.
  if (const size_t total = pages * (slabs_.size() + 1); total > free_.capacity()) {
    free_.reserve(2 * total);
  }
  slabs_.push_back(allocate_host_bytes(std::max(kSlabBytes, page_bytes)));
  auto* slab = static_cast<float*>(slabs_.back().get());
  for (size_t page = pages; page-- > 0;) free_.push_back(slab + page * page_floats_);
}

PagePool::Page PagePool::take() {
  std::unique_lock lock(mutex_);
  if (free_.empty()) grow();
  float* page = free_.back();
  free_.pop_back();
  lock.unlock();
  return {page, [this](float* returned) {
            const std::lock_guard relock(mutex_);
            free_.push_back(returned);
          }};
}

}  // namespace kvstress
