// Whether a reply that the cap cut short had already earned its score.
#pragma once

#include <span>

#include "tasks/task.h"

namespace kvstress {

// The task's own scorer is shown the reply with what might have come next: a right answer, the rest
// of one, and more of the same word. In doubt, a reply is not settled.
bool is_settled(const SampleSet& samples, const Sample& sample,
                std::span<const Response> responses);

}  // namespace kvstress
