// OpenAI-compatible servers in the engine's place. Each endpoint is a cell.
#pragma once

#include "evaluator/runners/runner.h"

namespace kvstress {

// Refuses settings that have no effect, with endpoints or without, and tasks that a server cannot
// answer. With endpoints, it empties the grids' policies. The tasks are resolved.
void resolve_endpoints(RunConfig& config);

std::unique_ptr<Runner> make_server_runner();

}  // namespace kvstress
