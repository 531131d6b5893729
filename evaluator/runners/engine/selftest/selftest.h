// Holds every operation of a back end, and a small model on it, against the plain-loop reference.
#pragma once

#include <string>
#include <vector>

#include "kernels/backend.h"

namespace kvstress {

struct SelftestOptions {
  // The back end multiplies 16-bit weights in their own type, so some checks allow for that.
  bool rounds_products = false;
  bool quick = false;  // Every kernel still runs, on fewer shapes.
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
void require_sound(Backend& backend, bool rounds_products);

}  // namespace kvstress
