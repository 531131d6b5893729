// Judges a run's cells against `full`, or against their twins in a baseline, and against limits.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "evaluator/gate/rules.h"
#include "records/run.h"

namespace kvstress {

// The gravest first. The last two are only listed: they neither block a pass nor make one.
enum class Verdict { kFail, kUndecided, kPass, kUninformative, kSkipped };
std::string_view to_string(Verdict verdict);

// One of the samples on which a cell loses most by a graded metric.
struct WorstSample {
  int sample = 0;
  std::optional<int> item;
  double drop = 0;
  std::optional<Parting> parting;

  void fields(auto& json) {
    json("sample", sample);
    json("item", item);
    json("drop", drop);
    json("parting", parting);
  }
};

// One limit on one cell.
struct Check {
  CellKey cell;
  std::string limit_name;  // As in a file of rules: "max_drop", "floor".
  double limit = 0;
  std::string metric;  // Empty for a limit on memory.
  Verdict verdict = Verdict::kUndecided;
  std::string reason;
  // For "max_drop" this is the drop, which is positive when the cell is worse.
  std::optional<Interval> measured;
  int n = 0;
  std::vector<int> lost;  // The samples that got worse.
  std::vector<int> gained;
  std::vector<WorstSample> worst;  // The worst first, as `lost` then is too.
  // Undecided only because the interval holds the limit. Anything else needs a change of set-up.
  bool lacks_samples = false;
  std::optional<int> samples_to_decide;
  // It beats the baseline by more than the limit, so it could lose that much again and still pass.
  bool outgrew_baseline = false;
  std::vector<CellWarning> warnings;
  int cell_samples = 0;  // What the warnings' counts are out of.

  std::vector<std::string> warning_messages() const { return messages_of(warnings, cell_samples); }
};

struct GateResult {
  Verdict verdict = Verdict::kUndecided;
  std::string run;
  std::optional<std::string> baseline;
  std::vector<std::string> obstacles;  // Why the gate as a whole cannot pass.
  std::vector<std::string> warnings;
  std::vector<Check> checks;  // The gravest first.

  int count(Verdict of) const;
  // Whether the gate is undecided for want of samples alone.
  bool lacks_only_samples() const;
};

// "is not finished". Intervals hold for a number of samples that was fixed beforehand, and not for
// a part of them.
std::optional<std::string> why_not_whole(const Report& report);

// Both runs need their records. `baseline` may be null. Rules that cannot be meant, such as one
// that chooses no cell, are an Error.
GateResult judge(const StoredRun& run, const StoredRun* baseline, const GateRules& rules);

// A gate's result, for people and for CI systems.

std::string gate_text(const GateResult& result);
std::string gate_markdown(const GateResult& result);
std::string gate_junit(const GateResult& result);
std::string gate_json(const GateResult& result);

}  // namespace kvstress
