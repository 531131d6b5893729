// Does compression make serving faster? Times prompts of random tokens, whose replies never stop
// early, one cell at a time or as a whole sweep.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "evaluator/settings/config.h"
#include "records/findings/bench.h"

namespace kvstress {

struct BenchRequest {
  RunConfig config;  // Its model, execution, and the lengths and cells of its first grid.
  bool random_weights = false;
  int new_tokens = 32;
  int repeats = 1;  // Times are medians.
  std::vector<int> batches = {1};
  std::optional<int64_t> fit_bytes;  // Also the largest batch that fits in this, weights included.
  bool as_sweep = false;             // Time all cells together, as `run` does them.
};

BenchResult run_bench(const BenchRequest& request,
                      const std::function<void(std::string_view)>& notice);

}  // namespace kvstress
