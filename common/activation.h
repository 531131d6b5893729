// The choices by which model configs select kernels.
#pragma once

namespace kvstress {

enum class Activation { kSilu, kRelu, kGeluErf, kGeluTanh };
enum class NormKind { kRms, kLayer };

}  // namespace kvstress
