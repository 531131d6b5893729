#include "engine/policies/layer_view.h"

#include <algorithm>
#include <numeric>

namespace kvstress {

HostScores LayerView::zeros() const {
  HostScores scores(shape().kv_heads);
  for (int head = 0; head < shape().kv_heads; ++head) scores[head].resize(cache.entries(head));
  return scores;
}

HostScores LayerView::download(const Buffer& scores) const {
  HostScores host(shape().kv_heads);
  for (int head = 0; head < shape().kv_heads; ++head) {
    host[head] = backend.download(scores.slice(head, 1).columns(0, cache.entries(head)));
  }
  return host;
}

Scores LayerView::upload(const HostScores& scores) const {
  Scores uploaded{backend.allocate(shape().kv_heads, cache.most_entries())};
  for (int head = 0; head < shape().kv_heads; ++head) {
    backend.upload(scores[head], uploaded.values.slice(head, 1).columns(0, cache.entries(head)));
  }
  return uploaded;
}

Scores LayerView::score_positions(const std::function<float(int, int)>& score) const {
  HostScores scores(shape().kv_heads);
  for (int head = 0; head < shape().kv_heads; ++head) {
    for (const int position : cache.held_positions(head))
      scores[head].push_back(score(head, position));
  }
  return upload(scores);
}

Buffer LayerView::copy_entries(EntryPart part, int first, int count) const {
  const int heads = shape().kv_heads;
  const int to_end = cache.tokens_seen() - first;
  std::vector<int> rows(to_end);
  std::iota(rows.begin(), rows.end(), 0);
  // A head's later entries land where the next head's go, or in rows that are left over.
  Buffer all = backend.allocate((heads - 1) * count + to_end, shape().head_dim);
  for (int head = 0; head < heads; ++head)
    cache.copy_to_host(head, part, rows, all.slice(head * count, to_end));
  all.count = heads * count;
  return all;
}

std::vector<uint64_t> survival_ranks(const LayerView& layer, int head,
                                     std::span<const float> scores, Protection protection) {
  const std::vector<int> positions = layer.cache.held_positions(head);
  const int tokens_seen = layer.cache.tokens_seen();
  std::vector<uint64_t> ranks(positions.size());
  for (size_t slot = 0; slot < ranks.size(); ++slot) {
    ranks[slot] = survival_rank(scores[slot], positions[slot], tokens_seen, protection);
  }
  return ranks;
}

uint64_t nth_highest(std::vector<uint64_t> ranks, int count) {
  // A selector comes here for every query. Partitions without a branch narrow the range first.
  auto first = ranks.begin();
  auto last = ranks.end();
  const auto wanted = last - count;
  for (int round = 0; round < 32 && last - first > 8; ++round) {
    const auto [low, high] = std::minmax(*first, last[-1]);
    const uint64_t pivot = std::clamp(first[(last - first) / 2], low, high);
    auto middle = first;
    for (auto next = first; next < last; ++next) {
      std::iter_swap(next, middle);
      middle += int{*middle < pivot};
    }
    (wanted < middle ? last : first) = middle;
  }
  std::nth_element(first, wanted, last);
  return *wanted;
}

}  // namespace kvstress
