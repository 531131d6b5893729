#include "engine/policies/ordered_head.h"

#include <algorithm>

namespace kvstress {
namespace {

// So many tokens at a time that their queries make a block of that width.
void in_query_blocks(const LayerView& layer, Span positions, int width,
                     const std::function<void(Span)>& visit) {
  const int step =
      std::max(1, layer.backend.algebra().rows_at_a_time(width) / layer.shape().group());
  for (int first = positions.begin; first < positions.end; first += step)
    visit({first, std::min(positions.end, first + step)});
}

Span last_tokens(const LayerCache& cache, int count) {
  return {std::max(0, cache.tokens_seen() - count), cache.tokens_seen()};
}

template <typename... Bounds>
HostScores score_heads(const LayerView& layer, const HeadScorer& score, Bounds... bounds) {
  HostScores scores = layer.zeros();
  layer.backend.for_each(layer.shape().kv_heads, [&](int index) {
    const OrderedHead head(layer, index, bounds...);
    if (head.size() > 0) scores[index] = head.by_slot(score(head));
  });
  return scores;
}

}  // namespace

OrderedHead::OrderedHead(const LayerView& layer, int head)
    : layer_(&layer),
      head_(head),
      positions_(layer.cache.held_positions(head)),
      slots_(slots_by_position(positions_)),
      places_{0, layer.cache.entries(head)} {}

OrderedHead::OrderedHead(const LayerView& layer, int head, int sinks, int recent)
    : OrderedHead(layer, head) {
  const auto before = [&](int position) {
    return static_cast<int>(
        std::ranges::count_if(positions_, [&](int held) { return held < position; }));
  };
  const int seen = layer.cache.tokens_seen();
  const int first = std::max(sinks, layer.shape().first_visible(seen));
  places_ = {before(first), before(std::max(first, seen - recent))};
}

Matrix OrderedHead::read(EntryPart part) const {
  return {layer_->backend, layer_->cache.read_in_order(head_, part, {&places_, 1})};
}

std::vector<float> OrderedHead::mean_output_norms() const {
  const int group = layer_->shape().group();
  const Matrix values = read(EntryPart::kValues);
  const Matrix sums = output_norms(*layer_, values, head_ * group, Reduction::kL1);
  for (int member = 1; member < group; ++member)
    sums += output_norms(*layer_, values, head_ * group + member, Reduction::kL1);
  return (sums /= Matrix::number(layer_->backend, static_cast<float>(group))).download();
}

std::vector<float> OrderedHead::sum_of_attention(int tokens,
                                                 const QueryBlockVisitor<Matrix>& worth) const {
  const LayerCache& cache = layer_->cache;
  const Matrix sums = Matrix::zeros(layer_->backend, 1, size());
  in_query_blocks(*layer_, last_tokens(cache, tokens), cache.entries(head_), [&](Span block) {
    const Matrix attention(layer_->backend, cache.recent_attention(head_, block));
    sums += worth(attention.columns(places_.begin, size()), block.begin).folded(Operation::kAdd);
  });
  return sums.download();
}

std::vector<float> OrderedHead::in_order(std::span<const float> by_slot) const {
  std::vector<float> scores(size());
  for (int entry = 0; entry < size(); ++entry) scores[entry] = by_slot[slot(entry)];
  return scores;
}

std::vector<float> OrderedHead::by_slot(std::span<const float> in_order) const {
  std::vector<float> scores(positions_.size());
  for (int entry = 0; entry < size(); ++entry) scores[slot(entry)] = in_order[entry];
  return scores;
}

HostScores score_in_order(const LayerView& layer, const HeadScorer& score) {
  return score_heads(layer, score);
}

HostScores score_in_order(const LayerView& layer, int sinks, int recent, const HeadScorer& score) {
  return score_heads(layer, score, sinks, recent);
}

Matrix output_norms(const LayerView& layer, const Matrix& values, int query_head, Reduction norm) {
  return values.reduced_products(layer.weights.out(), query_head * values.width(), norm);
}

void visit_logits(const LayerView& layer, int head, Span positions, const Matrix& keys,
                  const QueryBlockVisitor<void>& visit) {
  const std::unique_ptr<PackedMatrix> packed = layer.backend.pack_rows(keys.rows());
  // The queries are a block too, which few keys would not bound.
  in_query_blocks(layer, positions, std::max(keys.count(), keys.width()), [&](Span block) {
    visit(Matrix(layer.backend, layer.cache.read_queries(head, block)).times(*packed), block.begin);
  });
}

void download_attention(const LayerView& layer, int head, int tokens,
                        const std::function<void(int position, Rows attention)>& visit) {
  const int group = layer.shape().group();
  const int width = layer.cache.entries(head);
  in_query_blocks(layer, last_tokens(layer.cache, tokens), width, [&](Span block) {
    std::vector<float> numbers = layer.backend.download(layer.cache.recent_attention(head, block));
    const Rows all{numbers.data(), size_of(block) * group, width, width};
    for (int token = 0; token < size_of(block); ++token)
      visit(block.begin + token, all.slice(token * group, group));
  });
}

}  // namespace kvstress
