// --batch, which `memory` and `bench` share.
#pragma once

#include <vector>

#include "evaluator/cli/command.h"
#include "evaluator/store/config_json.h"

namespace kvstress {

inline Flag batch_flag() {
  return {"batch", "N,..", "Sequences that decode together (default: 1)", Repeat::kMany};
}

inline std::vector<int> read_batches(const TypedSetting& typed) {
  constexpr int kLargestBatch = 1 << 20;
  return typed.wholes(1, kLargestBatch);
}

}  // namespace kvstress
