// PyramidKV (Cai et al. 2024): SnapKV's scores, with budgets that fall from layer to layer.
#include "engine/policies/factories.h"

namespace kvstress {

std::unique_ptr<Scorer> make_pyramidkv(Options& options) {
  options.prefer("beta", "20");
  return make_snapkv(options);
}

}  // namespace kvstress
