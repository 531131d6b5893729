// KVzip (Kim et al. 2025): have the model repeat its context, and keep what it looks at to do so.
// KVzip+ (Jegou and Jeblick 2026) weighs that by what an entry adds to the layer's input.
#include <algorithm>

#include "common/error.h"
#include "common/lists.h"
#include "engine/policies/ordered_head.h"
#include "engine/policies/scorer.h"

namespace kvstress {
namespace {

constexpr int kQueriesAtATime = 192;
constexpr int kCueTokens = 8;  // Of the chunk before, which tell the model where to go on.

// Only a sliding window has dropped entries, so those held are the last tokens'.
Span places_of(const LayerView& layer, Span positions) {
  const int oldest = layer.cache.tokens_seen() - layer.cache.entries(0);
  return {std::max(0, positions.begin - oldest), std::max(0, positions.end - oldest)};
}

// By query head: ‖W_O v‖₂ of those of a chunk's entries that are held.
std::vector<Matrix> chunk_output_norms(const LayerView& layer, Span chunk) {
  const Span places = places_of(layer, chunk);
  std::vector<Matrix> norms;
  for (int head = 0; head < layer.shape().kv_heads && size_of(places) > 0; ++head) {
    const Matrix values(layer.backend,
                        layer.cache.read_in_order(head, EntryPart::kValues, {&places, 1}));
    for (int member = 0; member < layer.shape().group(); ++member)
      norms.push_back(output_norms(layer, values, static_cast<int>(norms.size()), Reduction::kL2));
  }
  return norms;
}

class KvZip final : public Scorer {
 public:
  explicit KvZip(Options& options)
      : sinks_(options.integer("sinks", 4, 0, kMaxRecentQueries, "first tokens that are kept")),
        chunk_(options.integer("chunk", 2048, 1, 1 << 24, "tokens that one extra pass repeats")),
        takes_maximum_(
            options.choice("gqa", {"max", "mean"}, "how a group's query heads combine") == "max"),
        is_plus_(options.flag("plus", false, "KVzip+: weigh attention by what it adds")) {}

  CacheSpec cache_spec() const override { return {.recent_queries = kQueriesAtATime}; }
  MetadataRequest metadata_request() const override { return {.tokenizer = true}; }
  Defaults defaults() const override { return {.sinks = {sinks_}}; }
  bool reads_inputs() const override { return is_plus_; }

  std::optional<std::string> why_not(Regime regime) const override {
    if (regime == Regime::kBeforeQuestion) return std::nullopt;
    return "it scores a whole context by repeating it, before any question";
  }

  // For a context that is all opening.
  Scores score(const LayerView& layer) const override { return layer.upload(layer.zeros()); }

  int extra_pass_tokens(int context, const SampleMetadata& metadata) const override {
    const int repeated = context - metadata.opening_tokens;
    if (repeated <= 0) return 0;
    const std::vector<int>& longer =
        repeated > chunk_ ? metadata.tokenizer->resume_request : metadata.tokenizer->repeat_request;
    return std::min(chunk_, repeated) + (repeated > chunk_ ? kCueTokens : 0) +
           static_cast<int>(longer.size() + closing_of(metadata).size());
  }

  std::vector<Scores> score_with_extra_passes(std::span<const LayerView> layers,
                                              const ExtraPass& extra_pass) const override {
    const SampleMetadata& metadata = layers[0].metadata;
    const std::span<const int> context = layers[0].tokens;
    const int end = static_cast<int>(context.size());
    std::vector<Matrix> highest = list_of(layers, [](const LayerView& layer) {
      return Matrix::zeros(layer.backend, layer.shape().kv_heads, layer.cache.entries(0));
    });
    std::vector<std::vector<Matrix>> norms(layers.size());
    for (int begin = metadata.opening_tokens; begin < end; begin += chunk_) {
      const Span chunk{begin, std::min(end, begin + chunk_)};
      layers[0].backend.for_each(is_plus_ ? static_cast<int>(layers.size()) : 0, [&](int layer) {
        norms[layer] = chunk_output_norms(layers[layer], chunk);
      });
      extra_pass(request_for(context, chunk, metadata), [&](const LayerView& layer, int queries) {
        raise(layer, queries, chunk, end, norms[layer.index], highest[layer.index]);
      });
    }
    return list_of(layers, [&](const LayerView& layer) {
      const Matrix own = std::move(highest[layer.index]);
      return layer.upload(score_in_order(
          layer, [&](const OrderedHead& head) { return own.slice(head.index(), 1).download(); }));
    });
  }

 private:
  static const std::vector<int>& closing_of(const SampleMetadata& metadata) {
    return metadata.opening_tokens > 0 ? metadata.tokenizer->chat_closing
                                       : metadata.tokenizer->newline;
  }

  std::vector<int> request_for(std::span<const int> context, Span chunk,
                               const SampleMetadata& metadata) const {
    const int cue = chunk.begin > metadata.opening_tokens ? std::min(kCueTokens, chunk_) : 0;
    std::vector<int> ids =
        cue > 0 ? metadata.tokenizer->resume_request : metadata.tokenizer->repeat_request;
    ids.insert(ids.end(), context.begin() + chunk.begin - cue, context.begin() + chunk.begin);
    ids.insert(ids.end(), closing_of(metadata).begin(), closing_of(metadata).end());
    ids.insert(ids.end(), context.begin() + chunk.begin, context.begin() + chunk.end);
    return ids;
  }

  // The softmax is over the sinks, the chunk, and the pass's own tokens, which follow `context`.
  void raise(const LayerView& layer, int queries, Span chunk, int context,
             std::span<const Matrix> norms, const Matrix& highest) const {
    if (is_plus_ && std::ssize(layer.input_lengths) != queries)
      throw Error("kvzip:plus=on needs the input of attention, which this model does not show");
    const AttentionShape& shape = layer.shape();
    const int group = shape.group();
    const int seen = layer.cache.tokens_seen();
    const Span places[] = {places_of(layer, {0, std::min(sinks_, chunk.begin)}),
                           places_of(layer, chunk), places_of(layer, {context, seen})};
    const int width = size_of(places[1]);
    if (width == 0) return;
    std::vector<float> listed;
    for (const Span span : places) {
      for (int place = span.begin; place < span.end; ++place)
        listed.push_back(static_cast<float>(seen - layer.cache.entries(0) + place));
    }
    const Matrix positions(layer.backend, listed);
    // By token, what its attention is divided by.
    std::vector<float> divisors(queries, static_cast<float>(takes_maximum_ ? 1 : group));
    for (int token = 0; is_plus_ && token < queries; ++token)
      divisors[token] *= layer.input_lengths[token];
    const Matrix by_token = Matrix(layer.backend, divisors).as_column();

    for (int head = 0; head < shape.kv_heads; ++head) {
      const Matrix keys(layer.backend, layer.cache.read_in_order(head, EntryPart::kKeys, places));
      visit_logits(layer, head, {seen - queries, seen}, keys, [&](const Matrix& logits, int first) {
        logits.softmax({shape.score_scale, shape.soft_cap, positions.rows(), first, group,
                        shape.window.value_or(INT_MAX)});
        const Matrix shares = logits.columns(size_of(places[0]), width);
        for (int member = 0; is_plus_ && member < group; ++member)
          shares.every(group, member) *= norms[head * group + member];
        const Matrix joined =
            shares.folded(takes_maximum_ ? Operation::kHigher : Operation::kAdd, group);
        joined /= by_token.slice(first - (seen - queries), joined.count());
        highest.slice(head, 1)
            .columns(places[1].begin, width)
            .apply(Operation::kHigher, joined.folded(Operation::kHigher));
      });
    }
  }

  int sinks_;
  int chunk_;
  bool takes_maximum_;
  bool is_plus_;
};

}  // namespace

std::unique_ptr<Scorer> make_kvzip(Options& options) {
  options.prefer("scope", "model");
  options.prefer("floor", "0");
  return std::make_unique<KvZip>(options);
}

}  // namespace kvstress
