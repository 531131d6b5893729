// The time and the memory that one cell takes when it is served.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "engine/forward/engine.h"
#include "engine/sweep/plan.h"
#include "records/findings/bench.h"

namespace kvstress {

// The median, with the narrowest pair of order statistics that holds the true median 95% of the
// time. That assumes no distribution, and is unbounded for fewer than six values.
Interval median_interval(std::vector<double> values);

// The memory of a batch whose prompts are read one at a time, and then decoded together.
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

// One cell as a server would run it: prompts are read one at a time, and then decoded as a batch.
class ServingTrial {
 public:
  // Reads the prompt, which has one cell, `repeats` times.
  ServingTrial(Engine& engine, const Compression& cell, const Prompt& prompt, int repeats);

  const ServingMemory& memory() const { return memory_; }
  // Without its key. A batch of 0 is not timed, and has the peak of one sequence.
  ServingFigures decode(int batch);

 private:
  struct Timing {
    double seconds = 0;
    double policy_seconds = 0;
  };
  struct Timings {
    Interval seconds;
    double policy_seconds = 0;
  };

  Timings repeated(const std::function<Timing()>& measure) const;
  Timing read_prompt(const Prefill& prefill);
  Timing decode_once(int batch);

  Engine& engine_;
  SampleMetadata metadata_;
  int steps_;
  int repeats_;
  std::optional<Sequence> after_prompt_;
  std::optional<int> budget_entries_;
  int first_token_ = 0;
  double read_bytes_ = 0;
  Timings reading_;
  ServingMemory memory_;
};

}  // namespace kvstress
