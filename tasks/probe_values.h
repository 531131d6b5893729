// Random things for probes to hide and to name.
#pragma once

#include <string>
#include <vector>

#include "common/rng.h"

namespace kvstress {

// Version 4, in lower case.
std::string draw_uuid(Rng& rng);

// A whole number of exactly this many digits.
std::string draw_number(Rng& rng, int digits);

constexpr int kMostPeople = 576;
// Distinct two-word names. None is part of another, or appears in the built-in filler. A larger
// count extends a smaller one.
std::vector<std::string> draw_people(Rng& rng, int count);

}  // namespace kvstress
