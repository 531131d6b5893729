// The table of commands.
#include "evaluator/cli/commands.h"

namespace kvstress {

std::vector<Command> all_commands() {
  return {
      // One a line, in the order of the help.
  };
}

}  // namespace kvstress
