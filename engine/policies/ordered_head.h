// A head's entries by position, and not by slot, with what scores are made of as matrices on the
// device. What has a column or a number for each entry follows that order.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/policies/layer_view.h"
#include "engine/policies/matrix.h"

namespace kvstress {

// Gets a few tokens at a time from `first_position` on, with a row for each query of the group.
template <typename Result>
using QueryBlockVisitor = std::function<Result(const Matrix& block, int first_position)>;

class OrderedHead {
 public:
  // All that it holds.
  OrderedHead(const LayerView& layer, int head);
  // The entries that the next token can see, without the first `sinks` and last `recent` tokens.
  OrderedHead(const LayerView& layer, int head, int sinks, int recent);

  int index() const { return head_; }
  int size() const { return size_of(places_); }
  int position(int entry) const { return positions_[slot(entry)]; }

  // [entry][head_dim]
  Matrix read(EntryPart part) const;
  // ‖W_O v‖₁, averaged over the group's query heads.
  std::vector<float> mean_output_norms() const;
  // Adds up the rows that `worth` makes of the last `tokens` tokens' attention, which it may
  // change.
  std::vector<float> sum_of_attention(int tokens, const QueryBlockVisitor<Matrix>& worth) const;

  // From a list by slot, and back. The slots of other entries get 0.
  std::vector<float> in_order(std::span<const float> by_slot) const;
  std::vector<float> by_slot(std::span<const float> in_order) const;

 private:
  int slot(int entry) const { return slots_[places_.begin + entry]; }

  const LayerView* layer_;
  int head_;
  std::vector<int> positions_;  // By slot.
  std::vector<int> slots_;      // By place.
  Span places_;
};

// `score` gives one for each entry of a head that has any.
using HeadScorer = std::function<std::vector<float>(const OrderedHead&)>;
HostScores score_in_order(const LayerView& layer, const HeadScorer& score);
HostScores score_in_order(const LayerView& layer, int sinks, int recent, const HeadScorer& score);

// For each value: the norm of what a query head's slice of W_O makes of it.
Matrix output_norms(const LayerView& layer, const Matrix& values, int query_head, Reduction norm);

// The products of a head's stored queries with `keys`, neither scaled nor masked.
void visit_logits(const LayerView& layer, int head, Span positions, const Matrix& keys,
                  const QueryBlockVisitor<void>& visit);

// For tools that show attention, and not for scores: that of each of the last `tokens` tokens,
// oldest first, on the host. It is [query head of the group][entry].
void download_attention(const LayerView& layer, int head, int tokens,
                        const std::function<void(int position, Rows attention)>& visit);

}  // namespace kvstress
