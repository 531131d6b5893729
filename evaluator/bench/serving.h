// One cell as a server would run it: prompts are read one at a time, and then decoded as a batch.
#pragma once

#include "engine/forward/engine.h"
#include "evaluator/bench/serving_memory.h"
#include "evaluator/sweep/plan.h"

namespace kvstress {

struct ServingFigures {
  int batch = 1;
  bool largest = false;            // No larger batch fits the memory that was given.
  double first_token_seconds = 0;  // For one prompt, with its cut or evictions.
  double step_seconds = 0;         // For one token of every sequence.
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
  ServingFigures decode(int batch);

 private:
  struct Timing {
    double seconds = 0;
    double policy_seconds = 0;
    bool operator<(const Timing& other) const { return seconds < other.seconds; }
  };

  Timing read_prompt(const Reading& reading);
  Timing decode_once(int batch);

  Engine& engine_;
  SampleFacts facts_;
  int steps_;
  int repeats_;
  std::optional<Sequence> after_prompt_;
  int first_token_ = 0;
  Timing reading_;
  ServingMemory memory_;
};

// The seconds that `work` takes.
double seconds_of(const std::function<void()>& work);

// The middle result of some calls; the lower middle one of an even number.
template <typename Measure>
auto median_of(int repeats, const Measure& measure) {
  std::vector<decltype(measure())> results(repeats);
  for (auto& result : results) result = measure();
  std::sort(results.begin(), results.end());
  return results[(repeats - 1) / 2];
}

}  // namespace kvstress
