// What `--help` prints. It leads with what a newcomer needs, and groups the rest.
#pragma once

#include <span>

#include "evaluator/cli/command.h"

namespace kvstress {

struct CommandGroup {
  std::string heading;
  std::vector<Command> commands;
};

// Its examples are those of the first group.
std::string program_help(std::span<const CommandGroup> groups);
std::string command_help(const Command& command, const Settings& flags);

}  // namespace kvstress
