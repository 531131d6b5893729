// The persistence of importance (Liu et al. 2023, arXiv:2305.17118, section 3): whether the tokens
// that a text's second half attends to are those that its first half attended to.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "records/findings/analysis.h"

namespace kvstress {

// Numbers of tokens among the first t.
struct PivotalSets {
  int early = 0;  // Those that some query of the first half attends to: S1.
  int late = 0;   // Those that some later query does: S2.
  int both = 0;
};

// One head's. It takes a row of attention at a time, and keeps a byte for each of t tokens.
class PivotTally {
 public:
  explicit PivotTally(int length) : marks_(length / 2) {}

  // What the query at the last of these positions gives to each.
  void add(std::span<const float> attention);
  PivotalSets sets(PivotThreshold threshold) const;

 private:
  std::vector<uint8_t> marks_;
};

}  // namespace kvstress
