// Blocks of the host's memory, and who may write to those that forks share.
#pragma once

#include <cstddef>
#include <memory>

#include "kernels/buffer.h"

namespace kvstress {

// Whether the caller may write to what `shared` points at, as no fork can be reading it.
template <typename T>
bool is_sole_owner(const std::shared_ptr<T>& shared) {
  // Dropping the copy synchronises with the owners that have let go; reading the count would not.
  return shared.use_count() == 1 && std::shared_ptr<T>(shared) != nullptr;
}

// Aligned to a cache line. Large blocks ask for huge pages, which spare the TLB when weights and
// caches stream through the processor. The content is undefined.
std::shared_ptr<void> allocate_host_bytes(size_t bytes);

Buffer allocate_host_rows(int rows, int width);

}  // namespace kvstress
