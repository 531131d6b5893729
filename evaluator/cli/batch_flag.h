// --batch, which `memory` and `bench` share.
#pragma once

#include <vector>

#include "common/setting.h"
#include "evaluator/cli/command.h"
#include "evaluator/settings/config_json.h"

namespace kvstress {

inline Flag batch_flag() {
  return {"batch", "N,..", "Sequences that decode together (default: 1)", Repeat::kMany};
}

inline std::vector<int> read_batches(const TypedSetting& typed) {
  constexpr int kLargestBatch = 1 << 20;
  std::vector<int> batches = typed.wholes(1, kLargestBatch);
  refuse_split_length(typed.what, batches);
  return batches;
}

}  // namespace kvstress
