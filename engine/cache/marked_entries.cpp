#include "engine/cache/marked_entries.h"

#include <algorithm>
#include <limits>

#include "engine/policies/layer_view.h"

namespace kvstress {

std::vector<int> count_held(const LayerCache& cache, std::span<const Span> spans) {
  std::vector<int> counts(spans.size());
  const int seen = cache.tokens_seen();
  for (int head = 0; head < cache.shape().kv_heads; ++head) {
    // A head that has lost nothing need not be read, which on a GPU is a copy.
    const bool is_whole = cache.entries(head) == seen;
    const std::vector<int> held = is_whole ? std::vector<int>() : cache.count_within(head, spans);
    for (size_t index = 0; index < spans.size(); ++index) {
      const Span span = spans[index];
      counts[index] +=
          is_whole ? std::min(span.end, seen) - std::min(span.begin, seen) : held[index];
    }
  }
  return counts;
}

std::vector<DroppedEntry> entries_dropped(const LayerView& layer, const Cut& cut,
                                          std::span<const Span> followed) {
  const int seen = layer.cache.tokens_seen();
  const HostScores scores = layer.download(cut.scores.values);
  std::vector<DroppedEntry> dropped;
  for (int head = 0; head < layer.shape().kv_heads; ++head) {
    const int entries = layer.cache.entries(head);
    const int kept = cut.keep[head];
    const std::vector<int> positions = layer.cache.held_positions(head);
    const auto is_followed = [&](int position) { return is_within(followed, position); };
    if (kept >= entries || std::ranges::none_of(positions, is_followed)) continue;
    const std::vector<uint64_t> ranks = survival_ranks(layer, head, scores[head], cut.protection);
    const uint64_t last_kept = kept > 0 ? nth_highest(ranks, kept) : ~uint64_t{0};
    for (int slot = 0; slot < entries; ++slot) {
      const uint64_t own = ranks[slot];
      if (!is_followed(positions[slot]) || (kept > 0 && own >= last_kept)) continue;
      if (positions[slot] < cut.protection.first_visible) continue;
      const auto above =
          std::ranges::count_if(ranks, [own](uint64_t other) { return other > own; });
      dropped.push_back({
          .head = head,
          .position = positions[slot],
          .tokens_seen = seen,
          .rank = static_cast<int>(above) + 1,
          .entries = entries,
          .kept = kept,
          .lost_tie = is_tie(own, last_kept),
      });
    }
  }
  return dropped;
}

void pin_entries(const LayerView& layer, Cut& cut, std::span<const Span> pinned, int budget) {
  const int seen = layer.cache.tokens_seen();
  Protection& protection = cut.protection;
  // The places that the sinks and the pinned entries take, and then the recent ones that fit.
  const auto has_place = [&](int position) {
    return position < protection.sinks || is_within(pinned, position);
  };
  int places = 0;
  for (int position = 0; position < seen; ++position) places += int{has_place(position)};
  if (places == std::min(seen, protection.sinks)) return;
  // A policy without sinks keeps the first tokens by their scores, and a model fails without them.
  constexpr int kBestScoresKept = 4;
  const int scored =
      *std::min_element(cut.keep.begin(), cut.keep.end()) - protection.sinks - protection.recent;
  places += std::clamp(scored, 0, kBestScoresKept);
  int recent = 0;
  for (; recent < std::min(protection.recent, seen); ++recent) {
    if (has_place(seen - 1 - recent)) continue;
    if (places >= budget) break;
    ++places;
  }
  protection.recent = recent;

  HostScores scores = layer.download(cut.scores.values);
  for (int head = 0; head < layer.shape().kv_heads; ++head) {
    const std::vector<int> positions = layer.cache.held_positions(head);
    for (size_t slot = 0; slot < positions.size(); ++slot) {
      float& score = scores[head][slot];
      // A policy may use infinity itself, and must not tie with the pinned.
      score = is_within(pinned, positions[slot])
                  ? std::numeric_limits<float>::infinity()
                  : std::min(score, std::numeric_limits<float>::max());
    }
    // As with any protection, `drop` does not cut into it.
    cut.keep[head] =
        std::max(cut.keep[head], std::min({places, budget, layer.cache.entries(head)}));
  }
  cut.scores = layer.upload(scores);
}

}  // namespace kvstress
