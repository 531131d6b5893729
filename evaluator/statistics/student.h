// Student's t interval for a mean.
#pragma once

#include <span>

#include "evaluator/statistics/distributions.h"
#include "records/run.h"

namespace kvstress {

// Of a mean, from each value's distance to it. There are at least two.
double standard_error_of(std::span<const double> residuals);
// Each end misses with the chance `tail`. One residual leaves both unbounded.
Interval student_interval(double mean, std::span<const double> residuals, double tail = kTail);
// The plain mean, with its 95% interval. `values` is not empty.
Interval student_mean(std::span<const double> values);

}  // namespace kvstress
