#include "engine/policies/python/ordered_layer.h"

#include <algorithm>
#include <cassert>

namespace kvstress {

OrderedLayer::OrderedLayer(const LayerView& layer, EntryState& state, int width)
    : layer_(layer),
      state_(state),
      width_(width),
      heads_(layer.shape().kv_heads),
      entries_(layer.cache.most_entries()),
      new_entries_(std::min(entries_, layer.cache.tokens_seen() - state.tokens_seen)),
      slots_(heads_) {
  state.heads.resize(heads_);
  for (int head = 0; head < heads_; ++head) follow(head);
  state.tokens_seen = layer.cache.tokens_seen();
}

// Streaming may come here at every token, so the order is carried over and never sorted again.
void OrderedLayer::follow(int head) {
  const std::vector<int> held = layer_.cache.held_positions(head);
  assert(std::ssize(held) == entries_);
  // What earlier calls left in it is told apart by looking at the slot that it names.
  thread_local std::vector<int> table;
  if (std::ssize(table) < layer_.cache.tokens_seen()) table.resize(layer_.cache.tokens_seen());
  int* const slot_of = table.data();
  const int entries = entries_;
  const size_t width = width_;
  for (int slot = 0; slot < entries; ++slot) slot_of[held[slot]] = slot;

  auto& [positions, values, ahead] = state_.heads[head];
  // What is ahead is taken a token at a time, and would be out of step after a longer stride.
  if (new_entries_ != 1) ahead.clear();
  std::vector<int>& slots = slots_[head];
  slots.resize(entries);
  size_t kept = 0;
  // Survivors move up a run at a time.
  for (size_t next = 0, end = positions.size(); next < end; ++next) {
    const size_t run = next;
    for (; next < end; ++next) {
      const int slot = slot_of[positions[next]];
      if (slot >= entries || held[slot] != positions[next]) break;
      slots[kept + next - run] = slot;
    }
    if (kept != run) {
      std::copy(positions.data() + run, positions.data() + next, positions.data() + kept);
      std::copy(values.data() + run * width, values.data() + next * width,
                values.data() + kept * width);
    }
    kept += next - run;
  }
  assert(static_cast<int>(kept) + new_entries_ == entries);
  positions.resize(kept);
  values.resize(kept * width);
  values.resize(entries * width);
  for (int position = layer_.cache.tokens_seen() - new_entries_;
       position < layer_.cache.tokens_seen(); ++position) {
    slots[positions.size()] = slot_of[position];
    positions.push_back(position);
  }
}

HostArray OrderedLayer::positions(int count) const {
  HostArray array{"positions", {heads_, count}};
  for (const EntryState::Head& head : state_.heads) {
    array.integers.insert(array.integers.end(), head.positions.end() - count, head.positions.end());
  }
  return array;
}

HostArray OrderedLayer::tokens(int count) const {
  HostArray array = positions(count);
  array.name = "tokens";
  for (int& position : array.integers) position = layer_.tokens[position];
  return array;
}

HostArray OrderedLayer::part(const char* name, EntryPart part, int count) const {
  const int size = layer_.shape().head_dim;
  HostArray array{name, {heads_, count, size}};
  array.floats.resize(static_cast<size_t>(heads_) * count * size);
  const Rows all{array.floats.data(), heads_ * count, size, size};
  // New entries are also the last by slot, as nothing has been evicted since they came.
  const int first = entries_ - count;
  std::vector<int> rows(count);
  for (int head = 0; head < heads_; ++head) {
    for (int row = 0; row < count; ++row) rows.at(slots_[head][first + row] - first) = row;
    layer_.cache.copy_to_host(head, part, rows, all.slice(head * count, count));
  }
  return array;
}

HostArray OrderedLayer::attention_sums() const {
  HostArray array{"attention_sums", {heads_, entries_}};
  array.floats.resize(static_cast<size_t>(heads_) * entries_);
  const HostScores sums = layer_.download(layer_.cache.attention_sums().values);
  float* next = array.floats.data();
  for (int head = 0; head < heads_; ++head) {
    for (const int slot : slots_[head]) *next++ = sums[head][slot];
  }
  return array;
}

HostArray OrderedLayer::state() const {
  HostArray array{"state", {heads_, entries_, width_}};
  for (const EntryState::Head& head : state_.heads) {
    array.floats.insert(array.floats.end(), head.values.begin(), head.values.end());
  }
  return array;
}

HostArray OrderedLayer::queries(int most, bool reindexed) const {
  const AttentionShape& shape = layer_.shape();
  const int tokens_seen = layer_.cache.tokens_seen();
  const int count = std::min(most, tokens_seen);
  HostArray array{
      "queries", {count, shape.query_heads, shape.head_dim}, layer_.cache.recent_queries(count)};
  float* query = array.floats.data();
  for (int position = tokens_seen - count; reindexed && position < tokens_seen; ++position) {
    for (int head = 0; head < shape.query_heads; ++head, query += shape.head_dim) {
      // It goes to the place of the newest held entry that is not after it.
      const std::vector<int>& held = state_.heads[head / shape.group()].positions;
      const auto later = std::upper_bound(held.begin(), held.end(), position);
      if (later == held.begin()) continue;
      const int place = tokens_seen - 1 - static_cast<int>(held.end() - later);
      shape.rotary->shift(query, 1, place - position);
    }
  }
  return array;
}

void OrderedLayer::set_state(std::span<const float> values) {
  const size_t each = values.size() / heads_;
  for (int head = 0; head < heads_; ++head) {
    std::vector<float>& own = state_.heads[head].values;
    assert(each <= own.size());
    std::copy_n(values.data() + head * each, each, own.data() + own.size() - each);
  }
}

Scores OrderedLayer::upload(const std::function<const float*(int)>& scores_of) const {
  HostScores by_slot = layer_.zeros();
  for (int head = 0; head < heads_; ++head) {
    const float* next = scores_of(head);
    for (const int slot : slots_[head]) by_slot[head][slot] = *next++;
  }
  return layer_.upload(by_slot);
}

}  // namespace kvstress
