// PyramidKV (Cai et al. 2024): SnapKV's scores, with budgets that fall from layer to layer. With
// shape=kvpress and the defaults, budgets below about 1,280 come out flat, and it is then snapkv.
#include "engine/policies/factories.h"

namespace kvstress {

std::unique_ptr<Scorer> make_pyramidkv(Options& options) {
  options.prefer("beta", "20");
  return make_snapkv(options);
}

}  // namespace kvstress
