// The keys that choose a cache's number type.
#pragma once

#include "common/options.h"
#include "kernels/kv_format.h"

namespace kvstress {

struct KvChoice {
  KvFormat format;
  bool from_answer = false;  // The prompt is read in the run's type, and converted at the answer.
};

// With its default groups and scale.
KvFormat kv_format_named(std::string_view name);

// Without `kv`, the type is the run's. Refuses a key that has no meaning for the type.
KvChoice read_kv_options(Options& options, const KvFormat& of_run);

}  // namespace kvstress
