// Shares attention out among threads, for prompts, decoding and recomputed statistics alike.
#pragma once

#include "kernels/cpu/query_block.h"

namespace kvstress {

// Runs that add to the same tally must follow each other, oldest first.
void run_attention(CpuContext context, std::span<const HeadAttention> work);

// Jobs with a RollingEviction, with the bits that their tokens would get one by one.
void run_rolling(CpuContext context, std::span<const AttentionJob* const> jobs);

// The most scratch memory that each of the two keeps, once heads have held this many entries.
int64_t attention_scratch_bytes(const AttentionShape& shape, int entries, int threads);
int64_t rolling_scratch_bytes(const AttentionShape& shape, int entries, int threads);

}  // namespace kvstress
