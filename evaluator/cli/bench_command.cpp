#include "common/json.h"
#include "evaluator/cli/batch_flag.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/finding_output.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/tools/bench/bench.h"

namespace kvstress {
namespace {

constexpr int kMostRepeats = 1000;

std::vector<Flag> bench_flags() {
  return {
      batch_flag(),
      {"fit", "SIZE", "Also time the largest batch whose weights and caches fit this, such as 2G"},
      {"max-new-tokens", "N", "The part of the length that is generated (default: 32)"},
      {"repeats", "N",
       "Give the median of this many timings; from 6, with its interval (default: 1)"},
      {"sweep", "", "Time all the cells together for one sample, as `run` does them"},
      {"random-weights", "", "Need only the model's config"},
  };
}

BenchRequest read_bench_request(const Arguments& arguments) {
  BenchRequest request;
  const auto apply = [&](std::string_view name, const TypedSetting& typed) {
    if (name == "batch") request.batches = read_batches(typed);
    if (name == "fit") request.fit_bytes = typed.bytes();
    if (name == "max-new-tokens") request.new_tokens = typed.whole(2, kMaxLength);
    if (name == "repeats") request.repeats = typed.whole(1, kMostRepeats);
    if (name == "sweep") request.as_sweep = typed.is_on();
    if (name == "random-weights") request.random_weights = typed.is_on();
  };
  request.config = read_run_flags(arguments, {names_of(bench_flags()), apply});
  return request;
}

int bench(const Arguments& arguments) {
  const FindingOutput output(arguments);
  const BenchRequest request = read_bench_request(arguments);
  const Json finding = bench_to_json(run_bench(request, print_notice));
  output.show(finding, name_by_content(finding), request.config.execution.out);
  return kExitDone;
}

}  // namespace

Command bench_command() {
  std::vector<Flag> flags =
      run_flags({"model", "policies", "budgets", "regimes", "kv", "lengths", "beyond-window"}) +
      bench_flags() + run_flags({"config"}) + std::vector{finding_out_flag()} + finding_flags() +
      machine_flags();
  reword(flags, "lengths", "Tokens of a sequence, prompt and reply together (default: 2048)");
  return {
      .name = "bench",
      .summary = "Measure whether compression makes serving faster",
      .details =
          "Gives the time to the first token, decode latency, throughput, policy overhead and peak "
          "memory of each cell. Prompts are random tokens, and replies never stop early.",
      .flags = flags,
      .examples =
          {{"What does a 5x smaller cache buy in 2 GiB of memory?",
            "kvstress bench --policies scissorhands,h2o --budgets 5x --batch 1,8 --fit 2G"}},
      .handler = bench,
  };
}

}  // namespace kvstress
