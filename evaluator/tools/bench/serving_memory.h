// The memory of a batch whose prompts are read one at a time, and then decoded together.
#pragma once

#include <cstdint>

namespace kvstress {

struct ServingMemory {
  int64_t weight_bytes = 0;
  // Of one sequence, policy state included: at any time, and while it is in the batch.
  int64_t peak_cache_bytes = 0;
  int64_t decoding_cache_bytes = 0;

  int64_t peak_bytes(int batch) const {
    return weight_bytes + peak_cache_bytes + (batch - 1) * decoding_cache_bytes;
  }
  // It may be 0.
  int64_t largest_batch(int64_t memory_bytes) const {
    if (memory_bytes < peak_bytes(1)) return 0;
    return 1 + (memory_bytes - peak_bytes(1)) / decoding_cache_bytes;
  }
};

}  // namespace kvstress
