// The turns of a probe that has more than one.
#pragma once

#include <string>

#include "common/sequel.h"
#include "tasks/probe.h"

namespace kvstress {

// All that is fed after the first reply.
Sequel encode_sequel(const Probe& probe, const PromptFormat& format);

// The turns that the last one follows, with their right answers, as plain text for a probe line.
std::string history_text(const Probe& probe);

}  // namespace kvstress
