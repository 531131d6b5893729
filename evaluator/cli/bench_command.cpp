#include "common/json.h"
#include "evaluator/bench/bench.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/finding_output.h"
#include "evaluator/cli/run_flags.h"

namespace kvstress {
namespace {

int bench(const Arguments& arguments) {
  const FindingOutput output(arguments);
  BenchRequest request{.config = read_run_flags(arguments),
                       .random_weights = arguments.has("random-weights"),
                       .fit_bytes = arguments.bytes("fit"),
                       .as_sweep = arguments.has("sweep")};
  request.new_tokens =
      arguments.integer("max-new-tokens", 2, kMaxLength).value_or(request.new_tokens);
  request.repeats = arguments.integer("repeats", 1, 1000).value_or(request.repeats);
  if (arguments.has("batch")) request.batches = arguments.integers("batch", 1, 1 << 20);
  const Json finding = bench_to_json(run_bench(request, print_notice));
  output.show(finding, bench_name(finding), request.config.execution.out);
  return kExitDone;
}

}  // namespace

Command bench_command() {
  const std::vector<Flag> own = {
      {"batch", "N,..", "Sequences that decode together (default: 1)", Repeat::kMany},
      {"fit", "SIZE", "Also time the largest batch whose weights and caches fit this, such as 2G"},
      {"max-new-tokens", "N", "The part of the length that is generated (default: 32)"},
      {"repeats", "N",
       "Give the median of this many timings; from 6, with its interval (default: 1)"},
      {"sweep", "", "Time all the cells together for one sample, as `run` does them"},
      {"random-weights", "", "Need only the model's config"},
      {"out", "DIR", "Also store the JSON and its picture under DIR/findings; DIR may be a run"},
  };
  return {
      .name = "bench",
      .summary = "Measure whether compression makes serving faster",
      .details =
          "Gives the time to the first token, decode latency, throughput, policy overhead and peak "
          "memory of each cell. Prompts are random tokens, and replies never stop early.",
      .flags = run_flags({"model", "policies", "budgets", "regimes", "lengths", "beyond-window"}) +
               own + finding_flags() + machine_flags(),
      .examples =
          {{"What does a 5x smaller cache buy in 2 GiB of memory?",
            "kvstress bench --policies scissorhands,h2o --budgets 5x --batch 1,8 --fit 2G"}},
      .handler = bench,
  };
}

}  // namespace kvstress
