// Changes to bytes seldom leave JSON valid, so the readers behind the parser would see few inputs.
#pragma once

#include <span>
#include <string>

#include "common/rng.h"

namespace kvstress::fuzz {

// Changes one value of a JSON text, or of one of its lines. False if it is neither. `words` serve
// as keys and strings, and `mutate_bytes` changes a string.
bool mutate_json(std::string& text, Rng& rng, std::span<const std::string> words,
                 void (*mutate_bytes)(std::string&));

}  // namespace kvstress::fuzz
