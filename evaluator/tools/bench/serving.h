// One cell as a server would run it: prompts are read one at a time, and then decoded as a batch.
#pragma once

#include "engine/forward/engine.h"
#include "engine/sweep/plan.h"
#include "evaluator/tools/bench/serving_memory.h"
#include "evaluator/tools/bench/timings.h"
#include "records/findings/bench.h"

namespace kvstress {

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
  Timings reading_;
  ServingMemory memory_;
};

}  // namespace kvstress
