// A look at what passes through the layers. Looking never alters a result.
#pragma once

#include <functional>
#include <span>

#include "kernels/buffer.h"

namespace kvstress {

struct Feed;

// In the order in which a layer reaches them.
enum class LayerStage {
  kProjected,   // All query heads, keys and values, as attention reads them.
  kAttended,    // All query heads' outputs, before the output projection.
  kBeforeMlp,   // The residual stream with attention added; in a post-norm block, normed.
  kMlpAdded,    // That, plus the MLP's output.
  kLayerOutput  // The same; in a post-norm block, normed.
};

struct Observation {
  std::span<const Feed> block;
  int layer = 0;
  LayerStage stage = LayerStage::kProjected;
  Rows rows;  // One for each token of the block, on the back end, and valid only during the call.
};

using PassObserver = std::function<void(const Observation&)>;

}  // namespace kvstress
