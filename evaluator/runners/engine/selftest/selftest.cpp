#include "common/error.h"
#include "evaluator/runners/engine/selftest/checks.h"
#include "kernels/backend.h"

namespace kvstress {

Buffer exact_rows(Backend& backend, int rows, int width, Rng& rng) {
  std::vector<float> values(static_cast<size_t>(rows) * width);
  for (float& value : values) value = static_cast<float>(rng.between(-32, 32)) / 16;
  Buffer buffer = backend.allocate(rows, width);
  backend.upload(values, buffer);
  return buffer;
}

void append_values(std::vector<float>& all, const std::vector<float>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

std::vector<SelftestResult> run_selftest(Backend& backend, const SelftestOptions& options) {
  const std::unique_ptr<Backend> reference = make_reference_backend();
  std::vector<SelftestResult> results;
  for (const auto& checks : {row_checks(options), cache_checks(options), model_checks(options)}) {
    for (const KernelCheck& check : checks) {
      Rng for_reference = Rng(0).derive(check.name);
      Rng for_tested = for_reference;
      const std::vector<float> expected = check.compute(*reference, for_reference);
      results.push_back({check.name, largest_error(check.compute(backend, for_tested), expected),
                         check.tolerance});
    }
  }
  return results;
}

void require_sound(Backend& backend, bool rounds_products) {
  for (const SelftestResult& result : run_selftest(backend, {rounds_products, /*quick=*/true})) {
    if (result.passed()) continue;
    throw Error(
        "{} ({}) fails its self-test, so its numbers cannot be trusted: in \"{}\" it is {:.2g} "
        "from the reference, and {:.2g} is allowed. Use --device cpu, and report the output of "
        "`kvstress selftest`",
        backend.device(), backend.simd(), result.name, result.error, result.tolerance);
  }
}

}  // namespace kvstress
