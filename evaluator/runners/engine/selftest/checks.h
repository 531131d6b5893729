#pragma once

#include <functional>

#include "common/rng.h"
#include "evaluator/runners/engine/selftest/selftest.h"

namespace kvstress {

// The same random numbers go to both back ends.
struct KernelCheck {
  std::string name;
  double tolerance;
  std::function<std::vector<float>(Backend&, Rng&)> compute;
};

constexpr double kF32Tolerance = 2e-4;

// Multiples of 1/16 from -2 to 2. Every 16-bit type holds them exactly, so rounding the inputs of a
// product hides no error.
Buffer exact_rows(Backend& backend, int rows, int width, Rng& rng);
void append_values(std::vector<float>& all, const std::vector<float>& more);

std::vector<KernelCheck> row_checks(const SelftestOptions& options);
std::vector<KernelCheck> cache_checks(const SelftestOptions& options);
std::vector<KernelCheck> model_checks(const SelftestOptions& options);

}  // namespace kvstress
