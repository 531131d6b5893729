// Ada-KV (Feng et al. 2024): a layer's heads compete for its places on the base's scores.
#include "engine/policies/scorer.h"

namespace kvstress {

std::unique_ptr<Scorer> make_adakv(Options& options) {
  options.prefer("scope", "layer");
  return make_base_scorer(options);
}

}  // namespace kvstress
