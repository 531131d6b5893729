// A gate's result, for people and for CI systems.
#pragma once

#include <string>

#include "evaluator/gate/gate.h"

namespace kvstress {

std::string gate_text(const GateResult& result);
std::string gate_markdown(const GateResult& result);
std::string gate_junit(const GateResult& result);
std::string gate_json(const GateResult& result);

}  // namespace kvstress
