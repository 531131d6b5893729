// The limits that `gate` and `search` judge a cell by.
#pragma once

#include "evaluator/cli/command.h"
#include "evaluator/gate/rules.h"
#include "evaluator/settings/typed_setting.h"

namespace kvstress {

// --max-drop, --metric and --min-reference.
std::vector<Flag> limit_flags();
void apply_limit(Limits& limits, std::string_view name, const TypedSetting& typed);

}  // namespace kvstress
