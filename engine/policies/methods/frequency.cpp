// A baseline that knows no attention: keep the tokens that are rare in ordinary text.
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

class Frequency final : public Scorer {
 public:
  explicit Frequency(Options& options)
      : keeps_rare_(options.choice("keep", {"rare", "common"}, "which tokens stay") == "rare"),
        counts_filler_(options.choice("source", {"filler", "id"},
                                      "count tokens in the filler, or take higher ids as rarer") ==
                       "filler") {}

  Defaults defaults() const override { return kScissorhandsDefaults; }
  MetadataRequest metadata_request() const override {
    return {.tokenizer = true, .filler_counts = counts_filler_};
  }
  std::optional<std::string> why_heads_cannot_share() const override { return kSameInAllHeads; }

  Scores score(const LayerView& layer) const override {
    const TokenizerMetadata& known = *layer.metadata.tokenizer;
    const int vocabulary = static_cast<int>(known.is_special.size());
    return layer.score_positions([&](int /*head*/, int position) {
      const int id = layer.tokens[position];
      const bool is_rarest = id >= vocabulary || known.is_special[id];
      const int count = counts_filler_ ? (is_rarest ? 0 : known.filler_counts[id])
                                       : -(is_rarest ? vocabulary : id);
      return static_cast<float>(keeps_rare_ ? -count : count);
    });
  }

 private:
  bool keeps_rare_;
  bool counts_filler_;
};

}  // namespace

std::unique_ptr<Scorer> make_frequency(Options& options) {
  return std::make_unique<Frequency>(options);
}

}  // namespace kvstress
