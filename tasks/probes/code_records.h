// Records that tie an owner to a code, for the probes that ask for one among several.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tasks/probe.h"
#include "tasks/probe_values.h"

namespace kvstress {

// A record for each owner, in their order, and the question for the first. That one lies at `depth`
// and the others at random. What is drawn does not depend on who the owners are.
Probe draw_code_records(std::span<const std::string> owners, const ValueKind& kind,
                        const Depth& depth, Rng& rng);

Exchange ask_for_code(const std::string& owner, const std::string& code);

}  // namespace kvstress
