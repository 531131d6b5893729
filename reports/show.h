// What `report` prints for the paths that it is given.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "reports/formats.h"

namespace kvstress {

// The paths are all runs, or all findings. With `tasks`, a run's other tasks are left out.
std::string show_stored(std::span<const std::string> paths, std::string_view format,
                        const ReportOptions& options, const std::vector<std::string>& tasks = {});

}  // namespace kvstress
