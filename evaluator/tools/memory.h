// What a model's weights and caches take, from its config alone.
#pragma once

#include "evaluator/settings/config.h"
#include "records/findings/memory.h"

namespace kvstress {

struct SizingRequest {
  // Its model may also be a config file. Beside `full`, its policies and budgets are sized if
  // `given` names either; budgets alone stand for any policy that has no state.
  RunConfig config;
  std::vector<int> batches = {1};
  std::vector<std::string> kv;  // Each may have keys: "int4:kv-group=32". Empty: the weights'.
  int64_t fit_bytes = int64_t{80} << 30;
};

Sizing size_memory(const SizingRequest& request);

}  // namespace kvstress
