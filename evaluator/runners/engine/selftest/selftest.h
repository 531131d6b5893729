// Holds every operation of a back end, and a small model on it, against the plain-loop reference.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/rng.h"
#include "kernels/backend.h"

namespace kvstress {

struct SelftestOptions {
  // The back end multiplies 16-bit weights in their own type, so some checks allow for that.
  bool rounds_products = false;
  bool quick = false;           // Every kernel still runs, on fewer shapes.
  bool caps_and_sinks = false;  // For a back end that borrowed models run on.
};

struct SelftestResult {
  std::string name;
  // The largest difference, relative to the expected value where that is above 1. A NaN is
  // infinite.
  double error = 0;
  double tolerance = 0;

  bool passed() const { return error <= tolerance; }
};

std::vector<SelftestResult> run_selftest(Backend& backend, const SelftestOptions& options);

// The quick form. It throws on a mismatch, so that a faulty kernel cannot produce a number.
void require_sound(Backend& backend, bool rounds_products, bool caps_and_sinks = false);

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

std::vector<KernelCheck> algebra_checks(const SelftestOptions& options);
std::vector<KernelCheck> cache_checks(const Backend& tested, const SelftestOptions& options);

}  // namespace kvstress
