#include "engine/cache/rewriting.h"

#include <algorithm>
#include <cstring>

namespace kvstress {
namespace {

// A head as a method gets it, and what is needed to write its changes back.
class OpenHead {
 public:
  OpenHead(const LayerView& layer, EditableCache& cache, int head)
      : cache_(cache),
        head_(head),
        slots_(slots_by_position(cache.held_positions(head))),
        before_(layer.backend.allocate(2 * cache.entries(head), layer.shape().head_dim)) {}

  RewrittenHead read(const LayerView& layer, EntryParts parts, const Cut& cut,
                     std::span<const float> scores) const {
    const int count = cache_.entries(head_);
    const std::vector<int> positions = cache_.held_positions(head_);
    const std::vector<uint64_t> ranks = survival_ranks(layer, head_, scores, cut.protection);
    const int keep = std::min(count, cut.keep[head_]);
    const uint64_t lowest = keep > 0 ? nth_highest(ranks, keep) : 0;
    const std::span<const float> biases = cache_.biases(head_);
    RewrittenHead head{.slots = slots_};
    std::vector<int> rows(count);
    for (int entry = 0; entry < count; ++entry) {
      const int slot = slots_[entry];
      rows[slot] = entry;
      head.positions.push_back(positions[slot]);
      head.scores.push_back(scores[slot]);
      if (!biases.empty()) head.biases.push_back(biases[slot]);
      if (positions[slot] < cut.protection.first_visible) continue;
      (keep > 0 && ranks[slot] >= lowest ? head.staying : head.leaving).push_back(entry);
    }
    const auto copy = [&](EntryPart part) {
      const Rows original = as_before(part);
      cache_.copy_to_host(head_, part, rows, original);
      Buffer own = layer.backend.allocate(count, original.width);
      std::copy_n(original.data, count * original.stride, own.data);
      return own;
    };
    if (parts.keys) head.keys = copy(EntryPart::kKeys);
    if (parts.values) head.values = copy(EntryPart::kValues);
    return head;
  }

  // Only what has changed, as rounding an entry again could alter it.
  void write(const RewrittenHead& head) {
    for (const int entry : head.staying) {
      for (const EntryPart part : {EntryPart::kKeys, EntryPart::kValues}) {
        const Rows now = part == EntryPart::kKeys ? head.keys : head.values;
        if (now.count > 0 &&
            std::memcmp(now[entry], as_before(part)[entry], sizeof(float) * now.width) != 0) {
          cache_.rewrite(head_, slots_[entry], part, now[entry]);
        }
      }
      if (!head.biases.empty()) cache_.set_bias(head_, slots_[entry], head.biases[entry]);
    }
  }

 private:
  Rows as_before(EntryPart part) const {
    const int count = before_.count / 2;
    return before_.slice(part == EntryPart::kKeys ? 0 : count, count);
  }

  EditableCache& cache_;
  int head_;
  std::vector<int> slots_;
  Buffer before_;
};

}  // namespace

void rewrite_survivors(const LayerView& layer, EditableCache& cache, const Scorer& scorer,
                       const Cut& cut, std::span<DroppedEntry> dropped) {
  const HostScores scores = layer.download(cut.scores.values);
  std::vector<OpenHead> open;
  std::vector<RewrittenHead> heads;
  open.reserve(scores.size());
  heads.reserve(scores.size());
  for (int head = 0; head < std::ssize(scores); ++head) {
    heads.push_back(
        open.emplace_back(layer, cache, head).read(layer, *scorer.rewrites(), cut, scores[head]));
  }
  if (std::ranges::all_of(heads, [](const RewrittenHead& head) { return head.leaving.empty(); }))
    return;
  scorer.rewrite(layer, cut, heads);
  for (size_t head = 0; head < heads.size(); ++head) open[head].write(heads[head]);
  for (DroppedEntry& entry : dropped) {
    const RewrittenHead& head = heads[entry.head];
    for (const Merge& merge : head.merges) {
      if (head.positions[merge.from] == entry.position)
        entry.merged_into.push_back(head.positions[merge.into]);
    }
  }
}

}  // namespace kvstress
