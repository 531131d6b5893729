#pragma once

#include <vector>

#include "tokenizer/jinja/step_meter.h"
#include "tokenizer/jinja/syntax.h"

namespace kvstress::jinja {

// Errors give the template's name and line. One that the template raised itself is a Raised.
TracedText render(const Program& program, const std::vector<Named>& variables,
                  size_t max_steps = kMaxSteps);

}  // namespace kvstress::jinja
