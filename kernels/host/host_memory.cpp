#include "kernels/host/host_memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

namespace kvstress {

std::shared_ptr<void> allocate_host_bytes(size_t bytes) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool large = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, large ? kHugePage : kCacheLine, bytes + kCacheLine) != 0) {
    throw std::bad_alloc();
  }
#ifdef MADV_HUGEPAGE
  // Whole huge pages only, so that a block never takes more than its size.
  if (large) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return {memory, std::free};
}

Buffer allocate_host_rows(int rows, int width) {
  constexpr int kFloatsPerLine = 16;
  const int stride = round_up(width, kFloatsPerLine);
  std::shared_ptr<void> memory = allocate_host_bytes(sizeof(float) * rows * stride);
  return {{static_cast<float*>(memory.get()), rows, width, stride}, memory};
}

}  // namespace kvstress
