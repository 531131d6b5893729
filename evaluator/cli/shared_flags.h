// Flags that several commands have, besides the settings of a run. What they read into must
// outlive them.
#pragma once

#include "evaluator/gate/rules.h"
#include "evaluator/settings/run_settings.h"

namespace kvstress {

// --config. Its file may hold any setting of a run, and the command's `own`.
Settings config_flag(RunConfig& config, const Settings& own = {});
// The same, for a command that cannot ask servers.
Settings engine_config_flag(RunConfig& config, const Settings& own);

// The form in which a result is printed.
class FormatFlags {
 public:
  // `formats` holds "table", which is the default, and "json".
  explicit FormatFlags(std::vector<std::string> formats) : formats_(std::move(formats)) {}

  // --format and --json.
  Settings flags();
  std::string name() const { return chosen_.value_or("table"); }

 private:
  std::vector<std::string> formats_;
  std::optional<std::string> chosen_;
};

// What `gate` and `search` judge a cell by: --max-drop, --metric and --min-reference.
Settings limit_flags(Limits& limits);

}  // namespace kvstress
