// The distribution behind Gaffke's interval: a weighted sum of independent exponential variables.
#pragma once

#include <vector>

namespace kvstress {

// `factor` times the sum of `count` unit exponentials. `count` is at least 1, and need not be
// whole.
struct GammaTerm {
  double factor = 0;
  double count = 1;
};

// The chance that the terms' sum is above 0, to about 1e-9. It takes time linear in the number of
// terms, whatever their counts, where Varsi's recurrence is quadratic in the sum of the counts.
double chance_positive(std::vector<GammaTerm> terms);

}  // namespace kvstress
