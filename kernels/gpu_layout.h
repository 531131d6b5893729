// Where a head's entries lie in a GPU's memory. It needs no CUDA, so that any build can plan with
// it.
#pragma once

#include "kernels/layer_cache.h"

namespace kvstress {

// Plain floats are padded with zeros, so that they can be read four at a time.
constexpr int padded_dim(int head_dim) { return round_up(head_dim, 4); }

// The slots that are allocated for `entries`. Growing copies a head, so it grows in steps.
int gpu_capacity(int entries);

// Of one vector's codes, which lie side by side from the lowest bit of the first word on.
int gpu_code_words(const VectorFormat& format);
// Of a block. A vector's length is held as its step in f32, as finding that takes all its codes.
int gpu_header_bytes(const VectorFormat& format);
// What entries wait in, if the format has a residual.
NumberType waiting_type(const LayerFormat& format);

// In bytes from the start of a head's memory, where its positions are. Each is a multiple of 16.
struct GpuHeadLayout {
  struct Half {
    int64_t codes = 0;    // [slot][word]
    int64_t headers = 0;  // [slot][block], or for KIVI's keys [block of slots][channel].
    int64_t waiting = 0;  // [waiting_rows][head_dim]
  };

  GpuHeadLayout() = default;
  GpuHeadLayout(const LayerFormat& format, int entries, int tokens_seen, bool with_sums,
                int open_ballots);

  int capacity = 0;
  int waiting_rows = 0;
  int ballots = 0;
  int64_t sums = 0;
  int64_t votes = 0;
  Half keys;
  Half values;
  int64_t bytes = 0;
};

// The most that such a layer really takes on a GPU, with its positions, room to grow, queries and
// moments. A record has cache_bytes() instead, which is the same on every device.
int64_t gpu_cache_bytes(const AttentionShape& shape, const CacheSpec& cache_spec, int entries,
                        int tokens_seen, int ballots = 0);

}  // namespace kvstress
