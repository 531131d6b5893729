// What a prompt costs, worked out from the model's shape before any of it is run.
#pragma once

#include "engine/model/config.h"
#include "engine/sweep/prompt.h"
#include "kernels/backend.h"

namespace kvstress {

// In a stream, attention stops at each eviction, and so does not run at the speed of a matrix.
struct StreamedEvictions {
  double count = 0;    // Of one layer each.
  double entries = 0;  // What a head holds at each, added up.

  void add(const StreamedEvictions& other, double times = 1) {
    count += times * other.count;
    entries += times * other.entries;
  }
};

// Every reply is taken to reach its cap. No figure depends on the device.
struct Cost {
  int64_t cache_bytes = 0;        // All the prompt's cells at once, policy state included.
  int64_t least_cache_bytes = 0;  // One cell at a time: below this it cannot run.
  int64_t tokens = 0;             // Fed through the model, over all cells.
  double flops = 0;
  double bytes_read = 0;            // From memory, while decoding.
  std::optional<int64_t> requests;  // Where servers do the work.
  StreamedEvictions rolling;        // Those that a back end may make by itself,
  StreamedEvictions stepwise;       // and those that go through the engine.

  // Of one piece of work after the other, so the caches are those of the larger.
  Cost& operator+=(const Cost& other);
  // Of `count` pieces, if this is that of `of`.
  Cost scaled(int64_t count, int64_t of) const;
};

Cost estimate_sweep(const ModelConfig& model, std::span<const Compression> cells,
                    const Prompt& prompt);

}  // namespace kvstress
