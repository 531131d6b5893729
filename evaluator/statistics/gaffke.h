// Gaffke's interval for the mean of bounded values (Learned-Miller and Thomas, arXiv:1905.06208).
// Unlike Wald's or the bootstrap's, it keeps its width when all the values are equal.
#pragma once

#include <vector>

#include "records/run.h"

namespace kvstress {

struct WeightedValue {
  double value = 0;
  double weight = 1;
};

class BoundedSample {
 public:
  // At least one value, each within bottom..top.
  BoundedSample(std::vector<WeightedValue> values, double bottom, double top);

  // The weighted mean with its 95% interval.
  Interval interval() const;
  double upper_end(double tail) const { return quantile(1 - tail, top_); }
  double mean() const { return mean_; }
  // Whether an interval that misses with the chance `tail` on each side would lie wholly to one
  // side of `limit`, if the same values came `times` as often.
  bool would_exclude(double limit, double times, double tail) const;

 private:
  struct Group {
    WeightedValue member;
    double count = 0;
  };

  // The chance that the mean of the values and `added`, under flat Dirichlet weights, is below `t`.
  double chance_below(double t, double added, double times = 1) const;
  double quantile(double probability, double added) const;

  std::vector<Group> groups_;  // Equal values together, ascending.
  double bottom_;
  double top_;
  double mean_ = 0;
  double largest_weight_ = 0;
};

}  // namespace kvstress
