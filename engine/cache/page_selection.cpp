#include "engine/cache/page_selection.h"

#include <algorithm>
#include <functional>

namespace kvstress {
namespace {

void mark_read(SlotsRead& read, int first, int end) {
  while (first < end) {
    const int count = std::min(end - first, kPageSlots - first % kPageSlots);
    read[first / kPageSlots] |= ((1U << count) - 1) << first % kPageSlots;
    first += count;
  }
}

std::vector<uint64_t> page_ranks(const float* scores, int pages, Protection protection) {
  std::vector<uint64_t> ranks(pages);
  // The usual case, in a loop that the compiler can vectorise.
  for (int page = 0; page < pages; ++page)
    ranks[page] = survival_rank(scores[page], page, pages, {});
  const bool has_usual_ties = protection.ties == Ties::kOlder;
  for (int page = 0; page < pages; ++page) {
    if (has_usual_ties && page == protection.sinks)
      page = std::max(page, pages - protection.recent);
    if (page < pages) ranks[page] = survival_rank(scores[page], page, pages, protection);
  }
  return ranks;
}

// A model fails without its first and its newest page, which most selectors find by their scores.
void pin_pages(std::vector<uint64_t>& ranks, std::span<const Span> pinned, int page) {
  constexpr int kBestPagesKept = 2;
  const int pages = static_cast<int>(ranks.size());
  const uint64_t best = nth_highest(ranks, std::min(pages, kBestPagesKept));
  for (int index = 0; index < pages; ++index) {
    const bool is_pinned = std::ranges::any_of(pinned, [&](Span span) {
      return span.begin < (index + 1) * page && span.end > index * page;
    });
    const uint64_t tier = ranks[index] >= best ? 2 : is_pinned ? 1 : 0;
    if (tier > 0) ranks[index] = std::max(ranks[index], kRecentRank + tier * pages + index);
  }
}

}  // namespace

// The newest page is summarised again each time that it grows.
void PageSelection::summarise_new_keys(const LayerView& layer, const Selector& selector) {
  const AttentionShape& shape = layer.shape();
  const int page = selector.page();
  const int seen = layer.cache.tokens_seen();
  const int width = selector.summary_width(shape.head_dim);
  summaries_.resize(shape.kv_heads,
                    PageSummaries(layer.backend, summary_type(layer.cache.format()), width));
  for (int first = tokens_ - tokens_ % page; first < seen;) {
    // All the whole pages at once, and then what is left.
    const int pages = std::max(1, (seen - first) / page);
    const int count = std::min(seen - first, pages * page);
    const Buffer keys = layer.copy_entries(EntryPart::kKeys, first, count);
    const Buffer made = layer.backend.allocate(shape.kv_heads * pages, width);
    selector.summarise(layer, keys, made);
    for (int head = 0; head < shape.kv_heads; ++head) {
      if (count < page) {
        summaries_[head].set_newest_page(made.slice(head, 1));
      } else {
        summaries_[head].add_whole_pages(made.slice(head * pages, pages));
      }
    }
    first += count;
  }
  tokens_ = seen;
}

std::vector<SlotsRead> PageSelection::choose(const LayerView& layer, const Selector& selector,
                                             Rows qkv, const Eviction& budget,
                                             std::span<const Span> pinned) {
  summarise_new_keys(layer, selector);
  const AttentionShape& shape = layer.shape();
  const Rows queries{qkv.data, shape.query_heads, shape.head_dim, shape.head_dim};
  const int page = selector.page();
  const int pages = ceil_div(tokens_, page);
  const Buffer scores = layer.backend.allocate(shape.query_heads, pages);
  selector.score_pages(layer, queries, summaries_, scores);

  const int chosen = std::clamp(budget.budget / page, 1, pages);
  Protection protection = budget.protection_in(layer);
  protection.first_visible = 0;
  protection.sinks = ceil_div(protection.sinks, page);
  if (protection.recent > 0)
    protection.recent = pages - std::max(0, tokens_ - protection.recent) / page;

  std::vector<SlotsRead> reading(shape.query_heads, SlotsRead(ceil_div(tokens_, kPageSlots)));
  layer.backend.for_each(shape.query_heads, [&](int head) {
    std::vector<uint64_t> ranks = page_ranks(scores[head], pages, protection);
    if (!pinned.empty()) pin_pages(ranks, pinned, page);
    const uint64_t lowest = nth_highest(ranks, chosen);
    // Listed without a branch, which could not be predicted.
    std::vector<int> best(chosen + 1);
    for (int index = 0, count = 0; index < pages; ++index) {
      best[count] = index;
      count += int{ranks[index] >= lowest};
    }
    for (const int index : std::span(best).first(chosen))
      mark_read(reading[head], index * page, std::min(tokens_, (index + 1) * page));
  });
  return reading;
}

int64_t entries_read(std::span<const SlotsRead> reading, int group) {
  int64_t count = 0;
  SlotsRead by_any;
  for (size_t first = 0; first < reading.size(); first += group) {
    by_any = reading[first];
    for (const SlotsRead& own : reading.subspan(first + 1, group - 1))
      std::ranges::transform(own, by_any, by_any.begin(), std::bit_or<PageMask>());
    // std::popcount would be a call for each page, where this is done for a vector of them.
    for (PageMask bits : by_any) {
      bits -= bits >> 1 & 0x5555;
      bits = (bits & 0x3333) + (bits >> 2 & 0x3333);
      bits = (bits + (bits >> 4)) & 0x0F0F;
      count += (bits + (bits >> 8)) & 0x1F;
    }
  }
  return count;
}

}  // namespace kvstress
