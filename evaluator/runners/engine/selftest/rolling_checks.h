// A back end's RollingEviction, against a job and an eviction for each token.
#pragma once

#include "evaluator/runners/engine/selftest/selftest.h"

namespace kvstress {

struct RollingStream {
  AttentionShape shape;
  KvFormat kv;
  RollingScore score = RollingScore::kFixed;
  int budget = 0;
  int tokens = 0;  // Of each rolling job.
  Protection protection;
};

// The streams go through two jobs each, as one batch. It compares their outputs, and then what they
// hold, have gathered and have counted.
KernelCheck rolling_check(const std::vector<RollingStream>& streams);

// None for a back end that does not roll.
std::vector<KernelCheck> rolling_checks(Backend& tested, const SelftestOptions& options);

}  // namespace kvstress
