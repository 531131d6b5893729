// For headers: nlohmann/json itself costs seconds in every file that includes it.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace kvstress {

// Objects keep their order, and finding a key is linear: iterate over large ones.
using Json = nlohmann::ordered_json;

}  // namespace kvstress
