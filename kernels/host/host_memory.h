#pragma once

#include <memory>

#include "kernels/buffer.h"

namespace kvstress {

// Aligned to a cache line. Large blocks ask for huge pages, which spare the TLB when weights and
// caches stream through the processor. The content is undefined.
std::shared_ptr<void> allocate_host_bytes(size_t bytes);

Buffer allocate_host_rows(int rows, int width);

}  // namespace kvstress
