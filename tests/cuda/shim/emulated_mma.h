#pragma once

#include <cstdint>

// PTX's mma.sync.aligned.m16n8k16.row.col with f32 sums, in f16 or else bf16. All of a warp calls
// it.
void emulated_mma_m16n8k16(bool is_f16, const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                           float (&c)[4]);
