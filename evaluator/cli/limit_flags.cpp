#include "evaluator/cli/limit_flags.h"

namespace kvstress {

std::vector<Flag> limit_flags() {
  return {
      {"max-drop", "D", "The largest absolute drop allowed: 0.05 is five points"},
      {"metric", "M", "The metric to judge (default: each task's main metric)"},
      {"min-reference", "SCORE",
       "The least that `full` must score (default: 0.5 on probes, else 0)"},
  };
}

void apply_limit(Limits& limits, std::string_view name, const TypedSetting& typed) {
  if (name == "max-drop") limits.max_drop = typed.real(0, 1e9);
  if (name == "metric") limits.metric = typed.text();
  if (name == "min-reference") limits.min_reference = typed.real(0, 1);
}

}  // namespace kvstress
