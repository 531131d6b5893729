// The memory of the caches' pages.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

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

}  // namespace kvstress
