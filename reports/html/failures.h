// The part of the HTML page that lists failed samples, with its filter.
#pragma once

#include <span>
#include <string>

#include "records/run.h"

namespace kvstress {

std::string failures_html(std::span<const StoredRun> runs);

}  // namespace kvstress
