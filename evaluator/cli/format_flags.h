// --format and --json, for a command that prints its result in several forms.
#pragma once

#include "evaluator/cli/command.h"

namespace kvstress {

// `formats` holds "table", which is the default, and "json".
std::vector<Flag> format_flags(const std::vector<std::string>& formats);
std::string read_format(const Arguments& arguments, const std::vector<std::string>& formats);

}  // namespace kvstress
