// Samples as lines of JSON, for other programs to answer.
#pragma once

#include "evaluator/plan/manifest.h"
#include "tasks/sample.h"

namespace kvstress {

struct ProbeOptions {
  bool with_ids = false;  // Add the token ids that `run` feeds, chat wrapper included.
};

// Gives `emit` one line at a time, without its end. It needs no weights, and any architecture does.
void write_probes(RunConfig config, const ProbeOptions& options, const Notice& notice,
                  const std::function<void(std::string_view)>& emit);

}  // namespace kvstress
