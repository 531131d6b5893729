#pragma once

#include <cmath>

#include "common/rng.h"
#include "kernels/backend.h"
#include "tests/support/support.h"

namespace kvstress::test {

// The reference first, then every SIMD target.
inline std::vector<std::unique_ptr<Backend>> all_backends() {
  std::vector<std::unique_ptr<Backend>> backends;
  backends.push_back(make_reference_backend());
  for (const std::string& simd : simd_targets()) {
    backends.push_back(make_cpu_backend({.threads = 2, .simd = simd}));
  }
  return backends;
}

inline Buffer random_rows(Backend& backend, int rows, int width, Rng& rng, float scale = 1) {
  std::vector<float> values(static_cast<size_t>(rows) * width);
  for (float& value : values) value = scale * static_cast<float>(2 * rng.fraction() - 1);
  Buffer buffer = backend.allocate(rows, width);
  backend.upload(values, buffer);
  return buffer;
}

// Runs compute(backend, rng) on every back end with the same random numbers, new ones each time.
template <typename Compute>
void check_against_reference(double tolerance, const Compute& compute) {
  static uint64_t seed = 0;
  ++seed;
  std::vector<float> expected;
  for (const auto& backend : all_backends()) {
    Rng rng(seed);
    const std::vector<float> found = compute(*backend, rng);
    if (backend->device() == "reference") expected = found;
    INFO(backend->simd());
    CHECK(largest_error(found, expected) <= tolerance);
  }
}

}  // namespace kvstress::test
