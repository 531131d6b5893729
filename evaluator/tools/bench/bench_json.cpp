// A benchmark's result as a finding.
#include "common/json.h"
#include "evaluator/tools/bench/bench.h"
#include "records/json_values.h"
#include "reports/findings/finding.h"

namespace kvstress {
namespace {

Json serving_json(const BenchCell& cell, const ServingFigures& figures) {
  const Compression& compression = cell.compression;
  const auto if_run = [&](const Json& value) { return figures.batch > 0 ? value : Json(); };
  return {
      {"length", cell.length},
      {"policy", compression.policy->spec()},
      {"budget", compression.budget ? Json(compression.budget->text()) : Json()},
      {"regime", compression.budget ? Json(to_string(compression.regime)) : Json()},
      {"budget_entries", or_null(cell.budget_entries)},
      {"batch", figures.batch},
      {"largest_batch", figures.largest},
      {"first_token_seconds", if_run(figures.first_token_seconds.value)},
      {"first_token_interval", if_run(interval_to_json(figures.first_token_seconds))},
      {"step_seconds", if_run(figures.step_seconds.value)},
      {"step_interval", if_run(interval_to_json(figures.step_seconds))},
      {"tokens_per_second", if_run(figures.batch / figures.step_seconds.value)},
      {"policy_share", or_null(figures.policy_share)},
      {"peak_bytes", figures.peak_bytes},
  };
}

}  // namespace

Json bench_to_json(const BenchResult& result) {
  Json json = {
      {"kind", "bench"},
      {"schema_version", kFindingSchemaVersion},
      {"model", result.model},
      {"kv", result.kv},
      {"device", result.device},
      {"simd", result.simd},
      {"threads", result.threads},
      {"max_new_tokens", result.new_tokens},
      {"repeats", result.repeats},
      {"weight_bytes", result.weight_bytes},
      {"peak_resident_bytes", result.peak_resident_bytes},
      {"fit_bytes", or_null(result.fit_bytes)},
      {"cells", Json::array()},
      {"sweeps", Json::array()},
  };
  for (const BenchCell& cell : result.cells) {
    for (const ServingFigures& figures : cell.batches) {
      json["cells"].push_back(serving_json(cell, figures));
    }
  }
  for (const SweepTiming& sweep : result.sweeps) {
    json["sweeps"].push_back({{"length", sweep.length},
                              {"cells", sweep.cells},
                              {"seconds", sweep.seconds.value},
                              {"interval", interval_to_json(sweep.seconds)}});
  }
  return json;
}

}  // namespace kvstress
