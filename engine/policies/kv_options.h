// The keys that choose a cache's number type.
#pragma once

#include "common/options.h"
#include "kernels/kv_format.h"

namespace kvstress {

struct KvChoice {
  KvFormat format;
  bool from_answer = false;  // The prompt is read in f32, and quantised when the answer begins.
};

// Refuses a key that has no meaning for the type.
KvChoice read_kv_options(Options& options);

}  // namespace kvstress
