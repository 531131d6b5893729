// Whether records that were made at different times belong in one run.
#pragma once

#include "evaluator/plan/manifest.h"

namespace kvstress {

// Each names a change, such as "seed: 1, not 0", that would make two runs' records differ.
using Changes = std::vector<std::string>;

// Needs no file, so it can come before any download.
Changes changed_settings(const RunConfig& before, const RunConfig& now);
// The settings, the model and the data. A digest that either side lacks is not compared.
Changes changed_inputs(const Manifest& before, const Manifest& now);
// The build, the SIMD target and the device, and any server's answers of another time.
Changes changed_origins(const Manifest& before, const Manifest& now);

// The specs of Python policies that both have, with different code.
std::vector<std::string> rewritten_policies(const Manifest& before, const Manifest& now);
// The addresses of the endpoints that both have. Shards may differ in these, but not one run.
Changes changed_addresses(const RunConfig& before, const RunConfig& now);

// One indented line each, after a line end.
std::string list_changes(const Changes& changes);

}  // namespace kvstress
