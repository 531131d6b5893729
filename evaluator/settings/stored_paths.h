// A report keeps relative paths as they were typed, so that it holds nothing of one machine.
#pragma once

#include "evaluator/settings/config.h"

namespace kvstress {

// Mends the model, filler and data folder of the config in `report` for use from the current
// folder. If they are not found from there, they are looked for from each folder above the report.
void locate_stored_paths(RunConfig& config, const std::filesystem::path& report);

}  // namespace kvstress
