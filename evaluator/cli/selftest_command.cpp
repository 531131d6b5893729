#include <fmt/core.h>

#include "evaluator/cli/commands.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/runners/engine/machine.h"
#include "evaluator/runners/engine/selftest/selftest.h"

namespace kvstress {
namespace {

int selftest(const Arguments& arguments) {
  const Execution execution = read_run_flags(arguments).execution;
  const std::unique_ptr<Backend> backend = make_untested_backend(execution, print_notice);
  print_result(fmt::format("{} ({}) against the plain-loop reference\n\n{:<74}{:>8}{:>9}\n",
                           backend->device(), backend->simd(), "check", "error", "allowed"));
  int failures = 0;
  const auto results =
      run_selftest(*backend, {.rounds_products = rounds_products(*backend, execution)});
  for (const SelftestResult& result : results) {
    print_result(fmt::format("{:<74}{:>8.1e}{:>9.0e}  {}\n", result.name, result.error,
                             result.tolerance, result.passed() ? "ok" : "FAILED"));
    failures += result.passed() ? 0 : 1;
  }
  print_result(fmt::format("\n{} of {} checks failed\n", failures, results.size()));
  return failures == 0 ? kExitDone : kExitError;
}

}  // namespace

Command selftest_command() {
  return {
      .name = "selftest",
      .summary = "Hold a device's kernels against the plain-loop reference",
      .details = "Exits 2 on a mismatch. A quick form runs before every job on a GPU.",
      .flags = run_flags({"device", "precision", "threads", "simd"}),
      .examples = {{"Before trusting a new GPU or driver", "kvstress selftest --device cuda"}},
      .handler = selftest,
  };
}

}  // namespace kvstress
