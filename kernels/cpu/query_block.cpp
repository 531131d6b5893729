#include "kernels/cpu/query_block.h"

#include <bit>
#include <climits>
#include <numeric>

namespace kvstress {

void QueryBlock::prepare(const HeadAttention& work) {
  work_ = work;
  const HostCache::Queries& run = work.queries;
  const AttentionShape& shape = work.cache->shape();
  group_ = run.reading.empty() ? shape.group() : 1;
  const int rows = run.rows.count * group_;
  queries_ = query_memory_.rows(rows, shape.head_dim);
  positions_.resize(rows);
  const CpuContext& context = work.cache->context();
  const bool in_bf16 = context.attends_in_bf16 && shape.product_type == NumberType::kBf16;
  // As in PyTorch, a query is rounded to bf16 before it is scaled.
  const float scale = in_bf16 ? 1 : shape.score_scale;
  const Rotation rotation = work.cache->key_rotation(run.head);
  for (int token = 0; token < run.rows.count; ++token) {
    // A token that is attending for the first time is the newest entry, and stays where it is.
    const int shift =
        run.out.count > 0 ? 0 : work.cache->query_shift(run.head, run.first_position + token);
    for (int member = 0; member < group_; ++member) {
      const int row = token * group_ + member;
      const float* query = run.rows[token] + member * shape.head_dim;
      float* scaled = queries_[row];
      for (int i = 0; i < shape.head_dim; ++i) scaled[i] = query[i] * scale;
      if (shift != 0) shape.rotary->shift(scaled, 1, shift);
      rotation.rotate_query(scaled, shape.head_dim);
      positions_[row] = run.first_position + token;
    }
  }
  query_pairs_ = pair_memory_.rows(in_bf16 ? rows : 0, ceil_div(shape.head_dim, 2));
  for (int row = 0; row < query_pairs_.count; ++row) {
    float* query = queries_[row];
    context.simd.narrow_to_bf16(query, shape.head_dim,
                                reinterpret_cast<uint16_t*>(query_pairs_[row]));
    for (int i = 0; i < shape.head_dim; ++i) query[i] *= shape.score_scale;
  }
  if (work.is_rolling) {
    visible_slots_.assign(rows, work.cache->entries(run.head) + 1);
  } else if (run.reading.empty()) {
    find_visible_slots();
  } else {
    list_chosen_pages(run.reading[work.member]);
  }

  tiles_ = ceil_div(visible_slots_.back(), kTileSlots);
  const Rows per_tile = tile_memory_.rows(2 * rows, std::max(tiles_, 1));
  weights_ = per_tile.first(rows);
  sums_ = per_tile.slice(rows, rows);
  weighted_values_ = value_memory_.rows(run.out.count > 0 ? tiles_ * rows : 0, shape.head_dim);
  // The padding keeps rows from all falling into one set of the processor's cache.
  exponentials_ =
      exponential_memory_.rows(run.tally.target() != nullptr || run.attention.count > 0 ? rows : 0,
                               tiles_ * kTileSlots + kWidestPanel);
}

void QueryBlock::find_visible_slots() {
  const std::vector<int>& held = work_.cache->head(work_.queries.head).positions;
  visible_slots_.resize(positions_.size());
  int slots = static_cast<int>(held.size());
  for (size_t row = positions_.size(); row-- > 0;) {
    while (slots > 0 && held[slots - 1] > positions_[row]) --slots;
    visible_slots_[row] = slots;
  }
}

void QueryBlock::list_chosen_pages(const SlotsRead& read) {
  const int entries = work_.cache->entries(work_.queries.head);
  // Listed without a branch, which could not be predicted.
  chosen_pages_.resize(read.size());
  int count = 0;
  for (int page = 0; page < std::ssize(read); ++page) {
    chosen_pages_[count] = page;
    count += int{read[page] != 0};
  }
  chosen_pages_.resize(count);
  chosen_positions_.resize(count * kPageSlots);
  int* next = chosen_positions_.data();
  for (const int page : chosen_pages_) {
    const int slots = std::min(kPageSlots, entries - page * kPageSlots);
    std::iota(next, next + kPageSlots, page * kPageSlots);  // Slots are positions.
    for (unsigned left_out = PageMask(~read[page]); left_out != 0; left_out &= left_out - 1)
      next[std::countr_zero(left_out)] = INT_MAX;
    next += slots;
  }
  chosen_positions_.resize(next - chosen_positions_.data());
  visible_slots_.assign(1, static_cast<int>(chosen_positions_.size()));
}

KeyTile QueryBlock::key_tile(int tile, bool fetches_next) const {
  const int head = work_.queries.head;
  if (work_.queries.reading.empty()) return work_.cache->tile(head, tile, fetches_next);
  return work_.cache->tile_of(head, std::span(chosen_pages_).subspan(tile * kTilePages),
                              std::span(chosen_positions_).subspan(tile * kTileSlots));
}

void QueryBlock::attend_tile(const SimdKernels& simd, int tile, Span tokens) {
  const int first = tokens.begin * group_;
  const int rows = tokens.end * group_ - first;
  TileAttention attention{
      .queries = queries_.slice(first, rows),
      .positions = &positions_[first],
      .visible_slots = &visible_slots_[first],
      .first_slot = tile * kTileSlots,
      .window = work_.cache->shape().window.value_or(INT_MAX),
      .soft_cap = work_.cache->shape().soft_cap,
      .pair_scale = work_.cache->shape().score_scale,
      .maxima = weights_.slice(first, rows).columns(tile, 1),
      .sums = sums_.slice(first, rows).columns(tile, 1),
  };
  if (query_pairs_.count > 0) attention.query_pairs = query_pairs_.slice(first, rows);
  if (exponentials_.count > 0)
    attention.exponentials =
        exponentials_.slice(first, rows).columns(tile * kTileSlots, kTileSlots);
  if (weighted_values_.count > 0)
    attention.weighted_values = weighted_values_.slice(tile * queries_.count + first, rows);
  // Only all the tokens together go on to the next tile.
  simd.attend_tile(key_tile(tile, rows == queries_.count), attention);
}

void QueryBlock::merge_tiles(const SimdKernels& simd, Span tokens) {
  const std::span<const float> sinks = work_.cache->shape().sink_logits;
  const int first_head = work_.queries.head * work_.cache->shape().group() + work_.member;
  for (int row = tokens.begin * group_; row < tokens.end * group_; ++row) {
    simd.weigh_tiles(weights_[row], sums_[row], tiles_,
                     sinks.empty() ? -INFINITY : sinks[first_head + row % group_]);
    if (work_.queries.attention.count > 0) write_attention(simd, row);
    if (weighted_values_.count == 0) continue;
    const Rows by_tile{weighted_values_[row], tiles_, queries_.width,
                       weighted_values_.stride * queries_.count};
    float* out = work_.queries.out[row / group_] + row % group_ * queries_.width;
    simd.weighted_sum(by_tile, weights_[row], 1, out);
    work_.cache->format().values.rotation.rotate_back(out, queries_.width);
  }
}

void QueryBlock::write_attention(const SimdKernels& simd, int row) const {
  const Rows attention = work_.queries.attention;
  const int visible = visible_slots_[row];
  for (int first = 0; first < visible; first += kTileSlots) {
    simd.weighted_sum(
        exponentials_.slice(row, 1).columns(first, std::min(kTileSlots, visible - first)),
        weights_[row] + first / kTileSlots, 0, attention[row] + first);
  }
  std::fill(attention[row] + visible, attention[row] + attention.width, 0.0F);
}

void QueryBlock::tally_tile(const SimdKernels& simd, int tile, Span tokens,
                            AttentionTally tally) const {
  const int first_slot = tile * kTileSlots;
  const int slots = std::min(kTileSlots, visible_slots_.back() - first_slot);
  if (tally.totals != nullptr) tally.totals += first_slot;
  alignas(64) float shares[kTileSlots];
  for (int row = tokens.begin * group_; row < tokens.end * group_; row += group_) {
    simd.tally(exponentials_.slice(row, group_).columns(first_slot, slots),
               weights_.slice(row, group_).columns(tile, 1), tally, shares);
    if (!tally.ballots.empty())
      tally.add_votes(positions_[row], first_slot, std::span(shares, slots));
  }
}

}  // namespace kvstress
