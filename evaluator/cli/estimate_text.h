// What `run --dry-run` prints.
#pragma once

#include "evaluator/run/run.h"

namespace kvstress {

std::string estimate_text(const RunEstimate& estimate);

}  // namespace kvstress
