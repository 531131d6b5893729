#include <fmt/core.h>

#include "common/text.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/estimate_text.h"
#include "evaluator/cli/run_display.h"
#include "evaluator/cli/run_flags.h"
#include "reports/formats.h"

namespace kvstress {
namespace {

int run(const Arguments& arguments) {
  RunConfig config = read_run_flags(arguments);
  if (arguments.has("dry-run")) {
    print_result(estimate_text(estimate_evaluation(std::move(config), print_notice)));
    return kExitDone;
  }
  RunDisplay display;
  const RunResult result = run_evaluation(std::move(config), display.observer());
  display.clear();
  print_result(terminal_table(result.report));
  print_notice(fmt::format("The run is in {}", result.folder.string()));
  return kExitDone;
}

}  // namespace

Command run_command() {
  return {
      .name = "run",
      .summary = "Measure tasks under each policy, budget and regime, against the full cache",
      .details =
          "It prints a table, and writes report.json and samples.jsonl. Each finished "
          "sample is kept at once, so the same command resumes a run that was stopped.",
      .flags = sample_flags() + run_flags({"policies", "budgets", "regimes", "kv"}) +
               machine_flags() + run_flags({"endpoint", "concurrency", "timeout", "retries"}) +
               run_flags({"shard", "allow-mixed", "out"}) +
               std::vector<Flag>{
                   {"dry-run", "", "Print the cells and estimates of tokens, time and memory"}},
      .examples = {{"Does the model still recall a key after 2,000 tokens?", "kvstress run"},
                   {"Three policies at three budgets",
                    "kvstress run --policies h2o,snapkv,streamingllm --budgets 2x,5x,10x --out "
                    "runs/sweep"},
                   {"A probe beside a standard task",
                    "kvstress run --tasks uuid:depth=0.5,piqa --samples 100 --regimes "
                    "before-question"},
                   {"A server with a compressed cache against one without",
                    "kvstress run --endpoint full=http://localhost:8000 --endpoint "
                    "fp8=http://localhost:8001"},
                   {"Repeat a run",
                    "kvstress run --config runs/sweep/report.json --out runs/again"}},
      .handler = run,
  };
}

}  // namespace kvstress
