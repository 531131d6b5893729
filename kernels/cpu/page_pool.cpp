#include "kernels/cpu/page_pool.h"

#include <algorithm>
#include <functional>

#include "kernels/host/host_memory.h"

namespace kvstress {
namespace {

constexpr size_t kSlabBytes = size_t{4} << 20;

}  // namespace

size_t PagePool::pages_per_slab() const { return std::max<size_t>(1, kSlabBytes / page_bytes_); }

void PagePool::grow() {
  // Room for every page, so that giving one back never allocates.
  if (const size_t total = pages_per_slab() * (slabs_.size() + 1); total > free_.capacity()) {
    free_.reserve(2 * total);
  }
  slabs_.push_back(allocate_host_bytes(std::max(kSlabBytes, page_bytes_)));
  auto* slab = static_cast<std::byte*>(slabs_.back().get());
  for (size_t page = pages_per_slab(); page-- > 0;) free_.push_back(slab + page * page_bytes_);
}

PagePool::Page PagePool::take() {
  std::unique_lock lock(mutex_);
  if (free_.empty()) grow();
  std::byte* page = free_.back();
  free_.pop_back();
  lock.unlock();
  return {page, [this](std::byte* returned) {
            const std::lock_guard relock(mutex_);
            free_.push_back(returned);
          }};
}

size_t PagePool::release_idle() {
  const std::lock_guard lock(mutex_);
  std::ranges::sort(free_, std::greater());
  std::ranges::sort(slabs_, std::greater());
  auto first = free_.begin();
  for (std::shared_ptr<void>& slab : slabs_) {
    const auto end = std::upper_bound(first, free_.end(), slab.get(), std::greater<void*>());
    if (static_cast<size_t>(end - first) == pages_per_slab()) {
      std::fill(first, end, nullptr);
      slab.reset();
    }
    first = end;
  }
  std::erase(slabs_, nullptr);
  return std::erase(free_, nullptr);
}

PagePool& PagePools::of_size(size_t page_bytes) {
  const std::lock_guard lock(mutex_);
  return pools_.try_emplace(page_bytes, page_bytes).first->second;
}

void PagePools::release_idle() {
  const std::lock_guard lock(mutex_);
  for (auto& [size, pool] : pools_) pool.release_idle();
}

}  // namespace kvstress
