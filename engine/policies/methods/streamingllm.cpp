// StreamingLLM (Xiao et al. 2023): attention sinks and a window. The paper also re-indexes the
// entries, which is positions=slots.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class StreamingLlm final : public Scorer {
 public:
  Defaults defaults() const override { return {.sinks = {4}}; }
  Scores score(const LayerView& layer) const override { return layer.cache.positions(); }
  std::optional<RollingScore> rolling_score() const override { return RollingScore::kFixed; }

  std::optional<std::string> why_heads_cannot_share() const override { return kSameInAllHeads; }
};

}  // namespace

std::unique_ptr<Scorer> make_streamingllm(Options& /*options*/) {
  return std::make_unique<StreamingLlm>();
}

}  // namespace kvstress
