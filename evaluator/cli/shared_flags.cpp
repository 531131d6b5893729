#include "evaluator/cli/shared_flags.h"

#include "common/error.h"
#include "common/text.h"

namespace kvstress {

Settings config_flag(RunConfig& config, const Settings& own) {
  return {{"config", "FILE",
           "Flags as the keys of a JSON object, or a run's report.json. Flags that are typed "
           "outrank it",
           [&config, own](Given v) { config = read_run_config(v.text(), own); }}};
}

Settings engine_config_flag(RunConfig& config, const Settings& own) {
  Setting flag = config_flag(config, own)[0];
  flag.read = [&config, read = flag.read](Given file) {
    read(file);
    if (config.endpoints.empty()) return;
    throw Error("{} names endpoints, but this command needs the model's own cache", file.text());
  };
  return {flag};
}

Settings FormatFlags::flags() {
  const auto read_json = [this](Given /*switch*/) {
    if (chosen_.value_or("json") != "json")
      throw Error("--json and --format {} disagree; give one of them", *chosen_);
    chosen_ = "json";
  };
  return {{"format", "F", "One of: " + join(formats_, ", ") + " (default: table)",
           [this](Given v) { chosen_ = v.choice(formats_); }},
          {"json", "", "The same as --format json", read_json}};
}

Settings limit_flags(Limits& limits) {
  return {
      {"max-drop", "D", "The largest absolute drop allowed: 0.05 is five points",
       [&](Given v) { limits.max_drop = v.real(0, 1e9); }},
      {"metric", "M", "The metric to judge (default: each task's main metric)",
       into(limits.metric)},
      {"min-reference", "SCORE",
       "The least that `full` must score (default: 0.5 on probes, else 0)",
       [&](Given v) { limits.min_reference = v.real(0, 1); }},
  };
}

}  // namespace kvstress
