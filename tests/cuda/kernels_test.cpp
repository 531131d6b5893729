// The self-test, on the kernels' own source under the shim. It is also what has to catch the
// planted bugs.
#include "evaluator/runners/engine/selftest/selftest.h"
#include "kernels/backend.h"
#include "tests/cuda/shim/emulator.h"
#include "tests/support/support.h"

namespace kvstress::test {

TEST_CASE("every kernel matches the reference, whichever way its threads run") {
  for (const bool backwards : {false, true}) {
    emulated_machine().runs_backwards = backwards;
    const auto backend = make_cuda_backend();
    for (const SelftestResult& result : run_selftest(*backend, {.rounds_products = true})) {
      INFO(result.name, ", backwards: ", backwards);
      REQUIRE(result.error <= result.tolerance);
    }
  }
  CHECK(emulated_machine().allocations.empty());
}

}  // namespace kvstress::test
