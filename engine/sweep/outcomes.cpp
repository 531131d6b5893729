#include "engine/sweep/outcomes.h"

#include <algorithm>
#include <utility>

#include "common/error.h"

namespace kvstress {

void record_peaks(Outcome& outcome, const Policy& policy, const CacheUsage& usage) {
  // Choices come in an order that depends on the other cells, and that must leave no trace.
  if (std::pair(usage.evicted, usage.evicted_by_ties) >
      std::pair(outcome.evicted, outcome.evicted_by_ties)) {
    outcome.evicted = usage.evicted;
    outcome.evicted_by_ties = usage.evicted_by_ties;
  }
  if (policy.quantises()) outcome.quantised = std::max(outcome.quantised, usage.quantised);
  outcome.peak_bytes = std::max(outcome.peak_bytes, usage.peak_bytes);
  outcome.policy_bytes = std::max(outcome.policy_bytes, usage.peak_policy_bytes);
}

void require_finite(const Prediction& prediction, const Prompt& prompt, const Policy& policy) {
  if (prediction.finite) return;
  throw Error("{}: the logits hold a NaN or an infinity under the policy {}; check the weights",
              prompt.name, policy.spec());
}

}  // namespace kvstress
