// Tiled attention on all threads, for prompts, decoding and recomputed statistics alike.
//
// Each tile of slots gets a softmax of its own, with its own maximum, and the tiles are rescaled
// and merged in order, as in online softmax. The tiles of a query are thus independent: threads
// can share out queries or tiles, and the bits are the same.
#pragma once

#include <span>

#include "kernels/cpu/cpu_cache.h"

namespace kvstress {

struct HeadAttention {
  const CpuCache* cache;
  HostCache::Queries queries;
};

// Runs that add to the same tally must follow each other, oldest first.
void run_attention(CpuContext context, std::span<const HeadAttention> work);

// The most scratch memory that each thread adds, once heads have held this many entries.
int64_t attention_scratch_bytes(const AttentionShape& shape, int entries);

}  // namespace kvstress
