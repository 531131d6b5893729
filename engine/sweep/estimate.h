// What a prompt costs, worked out from the model's shape before any of it is run.
#pragma once

#include "engine/model/config.h"
#include "engine/sweep/prompt.h"
#include "kernels/backend.h"

namespace kvstress {

// Every reply is taken to reach its cap.
struct Cost {
  int64_t cache_bytes = 0;        // All the prompt's cells at once, policy state included.
  int64_t least_cache_bytes = 0;  // One cell at a time: below this it cannot run.
  int64_t tokens = 0;             // Fed through the model, over all cells.
  double flops = 0;
  double bytes_read = 0;            // From memory, while decoding.
  std::optional<int64_t> requests;  // Where servers do the work.

  // Of one piece of work after the other, so the caches are those of the larger.
  Cost& operator+=(const Cost& other);
  // Of `count` pieces, if this is that of `of`.
  Cost scaled(int64_t count, int64_t of) const;
};

Cost estimate_sweep(const ModelConfig& model, std::span<const Compression> cells,
                    const Prompt& prompt);

// From a trial of a fraction of a second. It needs no model.
struct MachineSpeed {
  double flops_per_second = 0;
  double bytes_per_second = 0;

  double seconds(const Cost& estimate) const {
    return estimate.flops / flops_per_second + estimate.bytes_read / bytes_per_second;
  }
};
MachineSpeed measure_machine_speed(Backend& backend);

}  // namespace kvstress
