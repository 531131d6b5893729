// A layer of a model as its cache sees it. To size a cache, no rotary table is needed.
#pragma once

#include "engine/model/config.h"
#include "kernels/layer_cache.h"

namespace kvstress {

AttentionShape attention_shape(const ModelConfig& config, int layer, const RotaryTable* rotary);

}  // namespace kvstress
