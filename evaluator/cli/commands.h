// Each is defined in the file of its name.
#pragma once

#include "evaluator/cli/command.h"

namespace kvstress {

}  // namespace kvstress
