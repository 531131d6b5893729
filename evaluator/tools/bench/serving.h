// One cell as a server would run it: prompts are read one at a time, and then decoded as a batch.
#pragma once

#include "engine/forward/engine.h"
#include "engine/sweep/plan.h"
#include "evaluator/tools/bench/serving_memory.h"
#include "evaluator/tools/bench/timings.h"

namespace kvstress {

struct ServingFigures {
  int batch = 1;
  bool largest = false;          // No larger batch fits the memory that was given.
  Interval first_token_seconds;  // For one prompt, with its cut or evictions.
  Interval step_seconds;         // For one token of every sequence.
  // Of one request's time, the share spent scoring and evicting. It is not known on a GPU,
  // where that work is only queued.
  std::optional<double> policy_share;
  int64_t peak_bytes = 0;  // Weights, caches and policy state.
};

class ServingTrial {
 public:
  // Reads the prompt, which has one cell, `repeats` times.
  ServingTrial(Engine& engine, const Compression& cell, const Prompt& prompt, int repeats);

  const ServingMemory& memory() const { return memory_; }
  std::optional<int> budget_entries() const { return budget_entries_; }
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
  Timings reading_;
  ServingMemory memory_;
};

}  // namespace kvstress
