// Flags that mean the same in every command that has them.
#pragma once

#include <initializer_list>

#include "evaluator/cli/command.h"
#include "evaluator/settings/config_json.h"

namespace kvstress {

// Any of the settings of `run`, and "config".
std::vector<Flag> run_flags(std::initializer_list<std::string_view> names);
// --model and all that decides a run's samples.
std::vector<Flag> sample_flags();
// --device, --threads, --simd and --memory-limit.
std::vector<Flag> machine_flags();

std::vector<Flag> operator+(std::vector<Flag> flags, const std::vector<Flag>& more);
// For a flag whose default, or whose part, is another in this command.
void reword(std::vector<Flag>& flags, std::string_view name, std::string help);

// The defaults, then --config, then those of the flags above that the command has.
// `own` are the command's other flags that --config may hold too.
RunConfig read_run_flags(const Arguments& arguments, const OwnSettings& own = {});
// Applies those that were typed.
void read_own_flags(const Arguments& arguments, const OwnSettings& own);
std::vector<std::string> names_of(const std::vector<Flag>& flags);

}  // namespace kvstress
