// Does compression make serving faster? Times prompts of random tokens, whose replies never stop
// early, one cell at a time or as a whole sweep.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/json_fwd.h"
#include "evaluator/settings/config.h"
#include "evaluator/tools/bench/serving.h"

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

struct BenchCell {
  int length = 0;
  Compression compression;
  std::optional<int> budget_entries;
  std::vector<ServingFigures> batches;
};

struct SweepTiming {
  int length = 0;
  int cells = 0;
  Interval seconds;  // For one sample.
};

struct BenchResult {
  std::string model;
  std::string kv;  // In cells that name none.
  std::string device;
  std::string simd;
  int threads = 0;
  int new_tokens = 0;
  int repeats = 0;
  int64_t weight_bytes = 0;
  int64_t peak_resident_bytes = 0;  // Of the whole process.
  std::optional<int64_t> fit_bytes;
  std::vector<BenchCell> cells;  // By length, and `full` first.
  std::vector<SweepTiming> sweeps;
};

BenchResult run_bench(const BenchRequest& request,
                      const std::function<void(std::string_view)>& notice);

// As docs/schemas/bench.schema.json describes it.
Json bench_to_json(const BenchResult& result);

}  // namespace kvstress
