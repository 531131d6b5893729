// What `bench` finds, as docs/schemas/bench.schema.json describes it.
#pragma once

#include <algorithm>

#include "records/run_files.h"

namespace kvstress {

// One cell at one batch size. If not even one sequence fits, `batch` is 0 and nothing is timed.
struct ServingFigures {
  CellKey key;  // With a length, and no task.
  std::optional<int> budget_entries;
  int batch = 1;
  bool largest = false;          // No larger batch fits the memory that was given.
  Interval first_token_seconds;  // For one prompt, with its cut or evictions.
  Interval step_seconds;         // For one token of every sequence.
  // Of one request's time, the share spent scoring and evicting. It is not known on a GPU,
  // where that work is only queued.
  std::optional<double> policy_share;
  int64_t peak_bytes = 0;            // Weights, caches and policy state.
  std::optional<double> read_bytes;  // Of one sequence's cache, at a step.
  MethodKind kind = MethodKind::kEvicts;

  Interval tokens_per_second() const {
    const Interval& step = step_seconds;
    return {batch / step.value, batch / step.high, batch / std::max(step.low, 0.0)};
  }

  void fields(auto& json) {
    json("length", key.length);
    json("policy", key.policy);
    key.labels.fields(json);
    json("budget", key.budget);
    json("regime", key.regime);
    json("budget_entries", budget_entries);
    json.require(key.length.has_value(), "length", "is missing");
    json.require(key.budget.has_value() == key.regime.has_value(), "regime", "goes with a budget");
    json.require(!key.budget || budget_entries, "budget_entries", "is missing");
    json("batch", batch);
    json("largest_batch", largest);
    json.null_unless(batch > 0, [&] {
      json.derived("first_token_seconds", first_token_seconds.value);
      json("first_token_interval", first_token_seconds);
      json.derived("step_seconds", step_seconds.value);
      json("step_interval", step_seconds);
      json.require(step_seconds.value > 0, "step_interval", "should be above 0");
      json.derived("tokens_per_second", tokens_per_second().value);
    });
    json("policy_share", policy_share);
    json("peak_bytes", peak_bytes);
    json("read_bytes", read_bytes, kIfSet);
    json.only_if(kind != MethodKind::kEvicts, "method_kind", kind);
  }
};

struct SweepTiming {
  int length = 0;
  int cells = 0;
  Interval seconds;  // For one sample.

  void fields(auto& json) {
    json("length", length);
    json("cells", cells);
    json.derived("seconds", seconds.value);
    json("interval", seconds);
  }
};

struct BenchResult {
  static constexpr const char* kKind = "bench";

  std::string model;
  std::string kv = kKvOfFormat1;  // In cells that name none.
  std::string device;
  std::string simd;
  int threads = 0;
  int new_tokens = 0;
  int repeats = 0;
  int64_t weight_bytes = 0;
  int64_t peak_resident_bytes = 0;  // Of the whole process.
  std::optional<int64_t> fit_bytes;
  std::vector<ServingFigures> cells;  // By length, and `full` first.
  std::vector<SweepTiming> sweeps;

  void fields(auto& json) {
    json("model", model);
    json("kv", kv, kMayLack);
    json("device", device);
    json("simd", simd);
    json("threads", threads);
    json("max_new_tokens", new_tokens);
    json("repeats", repeats);
    json("weight_bytes", weight_bytes);
    json("peak_resident_bytes", peak_resident_bytes);
    json("fit_bytes", fit_bytes);
    json("cells", cells, kMayLack);
    json("sweeps", sweeps);
    json.require(!cells.empty() || !sweeps.empty(), "cells", "is empty, and so is sweeps");
  }
};

}  // namespace kvstress
