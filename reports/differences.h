// What, besides the compression, makes the scores of runs differ that are shown side by side.
#pragma once

#include <span>

#include "records/run.h"

namespace kvstress {

// Adds it to the runs' warnings, which every format carries.
void warn_of_differences(std::span<StoredRun> runs);

}  // namespace kvstress
