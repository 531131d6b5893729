// The sizes of a model's weights and caches, and the batches that fit.
#pragma once

#include "reports/findings/finding.h"

namespace kvstress {

FindingPage draw_memory(const JsonField& document);

}  // namespace kvstress
