#include "common/error.h"
#include "evaluator/bench/bench.h"
#include "evaluator/cli/closed_output.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/run_flags.h"

namespace kvstress {
namespace {

int bench(const Arguments& arguments) {
  if (arguments.has("sweep") && (arguments.has("batch") || arguments.has("fit"))) {
    throw Error("--sweep times one sample through all cells, so it takes no --batch or --fit");
  }
  BenchRequest request{.config = read_run_flags(arguments),
                       .random_weights = arguments.has("random-weights"),
                       .fit_bytes = arguments.bytes("fit"),
                       .as_sweep = arguments.has("sweep")};
  request.new_tokens =
      arguments.integer("max-new-tokens", 2, kMaxLength).value_or(request.new_tokens);
  request.repeats = arguments.integer("repeats", 1, 1000).value_or(request.repeats);
  if (arguments.has("batch")) request.batches = arguments.integers("batch", 1, 1 << 20);
  const BenchResult result = run_bench(request, print_notice);
  print_result(arguments.has("json") ? bench_json(result) : bench_table(result));
  refuse_closed_output("send it to a file");
  return kExitDone;
}

}  // namespace

Command bench_command() {
  const std::vector<Flag> own = {
      {"batch", "N,..", "Sequences that decode together (default: 1)", Repeat::kMany},
      {"fit", "SIZE", "Also time the largest batch whose weights and caches fit this, such as 2G"},
      {"max-new-tokens", "N", "The part of the length that is generated (default: 32)"},
      {"repeats", "N", "Give the median of this many timings (default: 1)"},
      {"sweep", "", "Time all the cells together for one sample, as `run` does them"},
      {"random-weights", "", "Need only the model's config"},
      {"json", "", "Print JSON in place of the table"},
  };
  return {
      .name = "bench",
      .summary = "Measure whether compression makes serving faster",
      .details =
          "Gives the time to the first token, decode latency, throughput, policy overhead and peak "
          "memory of each cell. Prompts are random tokens, and replies never stop early.",
      .flags = run_flags({"model", "policies", "budgets", "regimes", "lengths", "beyond-window"}) +
               own + machine_flags(),
      .examples =
          {{"What does a 5x smaller cache buy in 2 GiB of memory?",
            "kvstress bench --policies scissorhands,h2o --budgets 5x --batch 1,8 --fit 2G"}},
      .handler = bench,
  };
}

}  // namespace kvstress
