// Puts made-up runs through the gate.
#pragma once

#include <string_view>

#include "evaluator/gate/gate.h"
#include "tests/reports/made_up_run.h"
#include "tests/support/support.h"

namespace kvstress::test {

constexpr std::string_view kFivePoints = R"({"max_drop": 0.05})";

inline GateResult gate(const MadeUpRun& made, std::string_view rules = kFivePoints,
                       const MadeUpRun* baseline = nullptr) {
  const StoredRun twins = baseline == nullptr ? StoredRun() : baseline->done();
  return judge(made.done(), baseline == nullptr ? nullptr : &twins,
               parse_gate_rules(rules, "gate.json"));
}

inline void check_passes(const GateResult& result) {
  INFO(gate_text(result));
  CHECK(result.verdict == Verdict::kPass);
}

// For another reason than a lack of samples, which a CI job may be told to accept.
inline void check_cannot_pass(const GateResult& result, std::string_view why) {
  INFO(gate_text(result));
  CHECK(result.verdict == Verdict::kUndecided);
  CHECK(!result.lacks_only_samples());
  CHECK(contains(gate_json(result), why));
}

}  // namespace kvstress::test
