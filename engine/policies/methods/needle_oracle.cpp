// An upper bound on finding the needle: it is told where the answer is.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class NeedleOracle final : public Scorer {
 public:
  explicit NeedleOracle(Options& options)
      : whole_needle_(
            options.choice("span", {"needle", "answer"},
                           "keep the statements that hold the answer, or only its own text") ==
            "needle") {}

  Defaults defaults() const override { return {.sinks = {4}, .recent = {10}}; }
  MetadataRequest metadata_request() const override { return {.answers = true}; }
  std::optional<std::string> why_heads_cannot_share() const override { return kSameInAllHeads; }

  Scores score(const LayerView& layer) const override {
    const SampleMetadata& metadata = layer.metadata;
    const auto& marked =
        whole_needle_ && !metadata.needles.empty() ? metadata.needles : metadata.answers;
    const int seen = layer.cache.tokens_seen();
    return layer.score_positions([&](int /*head*/, int position) {
      return static_cast<float>(position + (is_within(marked, position) ? seen : 0));
    });
  }

 private:
  bool whole_needle_;
};

}  // namespace

std::unique_ptr<Scorer> make_needle_oracle(Options& options) {
  return std::make_unique<NeedleOracle>(options);
}

}  // namespace kvstress
