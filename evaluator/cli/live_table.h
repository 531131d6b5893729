// A run's table while it fills in, in whatever room the terminal has.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "evaluator/plan/manifest.h"

namespace kvstress {

// The table of `plan[current]`, below those of the sets before it for which there is room. `cells`
// are those that have records. A narrow table loses columns, and a tall one shows scores alone, a
// policy to a line. No number is ever cut short.
std::vector<std::string> live_table(const Manifest& manifest, size_t current,
                                    std::span<const Cell> cells, int columns, int rows);

}  // namespace kvstress
