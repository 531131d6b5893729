// Repeated timings of one piece of work, as their median with its interval.
#pragma once

#include <functional>
#include <vector>

#include "records/run.h"

namespace kvstress {

// The seconds that `work` takes.
double seconds_of(const std::function<void()>& work);

// The median, with the narrowest pair of order statistics that holds the true median 95% of the
// time. That assumes no distribution, and is unbounded for fewer than six values.
Interval median_interval(std::vector<double> values);

}  // namespace kvstress
