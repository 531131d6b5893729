// The turns of a probe that has more than one.
#pragma once

#include <string>

#include "common/script.h"
#include "tasks/probe.h"

namespace kvstress {

// What is fed before each reply but the first.
std::vector<std::vector<int>> encode_later_turns(const Probe& probe, const PromptFormat& format);

// The turns that the last one follows, with their right answers, as plain text for a probe line.
std::string history_text(const Probe& probe);

}  // namespace kvstress
