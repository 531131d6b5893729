// TriAttention (Mao et al. 2026): before their rotation a head's queries lie near one centre, so a
// key's coming logits follow from its distance. This is the authors' selection by layer and head.
// They calibrate on up to 32,768 tokens.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "common/error.h"
#include "engine/policies/calibration_files.h"
#include "engine/policies/host_math.h"
#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

// Raises `best` to the standard scores of `own`.
void raise_to_standardised(std::span<const float> own, std::span<float> best) {
  const auto count = static_cast<double>(own.size());
  double mean = 0;
  double variance = 0;
  for (const float score : own) mean += score / count;
  for (const float score : own) variance += (score - mean) * (score - mean) / count;
  const double deviation = std::max(1e-6, std::sqrt(variance));
  for (size_t i = 0; i < own.size(); ++i)
    best[i] = std::max(best[i], static_cast<float>((own[i] - mean) / deviation));
}

class TriAttention final : public Scorer {
 public:
  explicit TriAttention(Options& options)
      : future_(options.integer("future", 65536, 1, 1 << 24,
                                "the last of the offsets 1, 2, 4, .. at which keys are scored")),
        keeps_prompt_(options.choice("prompt", {"evict", "keep"},
                                     "whether the prompt's entries may go") == "keep") {
    const auto path =
        options.text("file", "a pass over the filler", "the authors' statistics, .pt");
    if (path) file_ = read_query_centres(*path);
  }

  Defaults defaults() const override {
    return {.drop = budget_over(16),
            .kept = keeps_prompt_ ? PromptPart::kWhole : PromptPart::kNone};
  }
  MetadataRequest metadata_request() const override {
    return {.tokenizer = !file_, .calibration = !file_};
  }
  std::optional<std::string> source_digest() const override {
    return file_ ? std::optional(file_->digest) : std::nullopt;
  }
  std::optional<std::string> why_not(Regime regime) const override {
    if (!keeps_prompt_ || regime == Regime::kDecoding) return std::nullopt;
    return "with prompt=keep it evicts only from the reply, which is the regime decoding";
  }
  std::optional<std::string> why_not_on(const ModelConfig& model) const override {
    if (!model.rotary) return "its score is a series in the rotary frequencies";
    if (!file_) return std::nullopt;
    const std::array found = {std::ssize(file_->layers), std::ssize(file_->layers[0]),
                              std::ssize(file_->layers[0][0].mean)};
    const decltype(found) wanted = {std::ssize(model.layers), model.query_heads, model.head_dim};
    if (found == wanted) return std::nullopt;
    return fmt::format("{} is for {} layers of {} query heads of size {}, not {} of {} of size {}",
                       file_->path, found[0], found[1], found[2], wanted[0], wanted[1], wanted[2]);
  }

  // Scores are standardised among the entries that may go, which only the cut knows.
  Scores score(const LayerView& layer) const override { return layer.upload(layer.zeros()); }

  void adjust(const LayerView& layer, Cut& cut) const override {
    const AttentionShape& shape = layer.shape();
    const auto& centres = (file_ ? file_->layers : layer.weights.calibration->queries)[layer.index];
    const std::vector<std::complex<double>> turns = coming_turns(layer);
    if (centres[0].pair_lengths.size() != turns.size()) {
      throw Error("{} has {} rotary pairs for a head, but layer {} rotates {}", file_.value().path,
                  centres[0].pair_lengths.size(), layer.index, turns.size());
    }
    const auto score_head = [&](const OrderedHead& head) {
      const Matrix keys = head.read(EntryPart::kKeys);
      const int pairs = static_cast<int>(turns.size());
      const Matrix lengths =
          keys.columns(0, pairs).with(Operation::kHypot, keys.columns(pairs, pairs));
      std::vector<float> best(head.size(), std::numeric_limits<float>::lowest());
      for (const QueryCentre& centre :
           std::span(centres).subspan(head.index() * shape.group(), shape.group()))
        raise_to_standardised(coming_logits(centre, turns, keys, lengths), best);
      return best;
    };
    cut.scores = layer.upload(
        score_in_order(layer, cut.protection.sinks, cut.protection.recent, score_head));
  }

 private:
  // By rotary pair, the mean over the offsets.
  std::vector<std::complex<double>> coming_turns(const LayerView& layer) const {
    const RotaryTable& rotary = *layer.shape().rotary;
    rotary.require_known();
    std::vector<std::complex<double>> turns(rotary.pairs());
    for (int pair = 0; pair < rotary.pairs(); ++pair) {
      int count = 0;
      for (int offset = 1; offset <= future_; offset *= 2, ++count)
        turns[pair] += mean_turn(rotary.frequency(pair), layer.cache.tokens_seen() + offset, 1);
      turns[pair] /= count;
    }
    return turns;
  }

  // The centre's logit, plus a key's length in each pair times how far queries stray there.
  static std::vector<float> coming_logits(const QueryCentre& centre,
                                          std::span<const std::complex<double>> turns,
                                          const Matrix& keys, const Matrix& lengths) {
    const int pairs = lengths.width();
    std::vector<float> query = centre.mean;
    std::vector<float> strays = centre.pair_lengths;
    for (int pair = 0; pair < pairs; ++pair) {
      strays[pair] -= std::hypot(query[pair], query[pairs + pair]);
      turn_pair(query.data(), 1, pair, pairs, turns[pair]);
    }
    const Matrix logits = keys.dots(Matrix(keys.backend(), query));
    return (logits += lengths.dots(Matrix(keys.backend(), strays))).download();
  }

  int future_;
  bool keeps_prompt_;
  std::optional<HeadTable<QueryCentre>> file_;
};

}  // namespace

std::unique_ptr<Scorer> make_triattention(Options& options) {
  return std::make_unique<TriAttention>(options);
}

}  // namespace kvstress
