// `py:file=F:fn=NAME`: gathers what a Python function has declared, and takes its scores.
#include <algorithm>
#include <bit>
#include <cassert>

#include "engine/policies/python/function.h"
#include "kernels/editable_cache.h"
#include "kernels/formats/block_format.h"

namespace kvstress {
namespace {

// A layer's entries on the host, in the order of their positions, from any back end.
// All heads must hold equally many entries. Arrays are [head][entry], and then any components.
class OrderedLayer {
 public:
  // Brings `state` up to date: evicted entries leave it, and new ones get `width` zeros.
  OrderedLayer(const LayerView& layer, EntryState& state, int width);

  int entries() const { return entries_; }
  int new_entries() const { return new_entries_; }

  // Of the last `count` entries: either all of them, or the new ones.
  HostArray positions(int count) const;
  HostArray tokens(int count) const;
  HostArray part(const char* name, EntryPart part, int count) const;

  HostArray attention_sums() const;
  HostArray biases() const;
  HostArray state() const;
  // [token][query head][component]. If keys are re-indexed, the queries move with them.
  HostArray queries(int most, bool reindexed) const;

  // Overwrites the state of each head's last entries, as many as there are values for.
  void set_state(std::span<const float> values);
  // The inverse of the ordering. `scores_of(head)` has one for each entry.
  Scores upload(const std::function<const float*(int)>& scores_of) const;

 private:
  void follow(int head);

  const LayerView& layer_;
  EntryState& state_;
  int width_;
  int heads_;
  int entries_;
  int new_entries_;
  std::vector<std::vector<int>> slots_;  // [head][entry]
};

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

HostArray OrderedLayer::biases() const {
  HostArray array{"biases", {heads_, entries_}};
  for (int head = 0; head < heads_; ++head) {
    const std::span<const float> own =
        dynamic_cast<const EditableCache&>(layer_.cache).biases(head);
    for (const int slot : slots_[head]) array.floats.push_back(own[slot]);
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

// The newest token and some that follow it, for a function that scores each entry by itself.
// How far a block reaches depends on batching, and a matrix product may round by its shape. So a
// tile has one shape, a position has one place in it, and the places left over hold repeats.
class AheadTile {
 public:
  explicit AheadTile(const LayerView& layer);

  // As the cache will hold them.
  std::vector<HostArray> arrays(const PythonInputs& inputs) const;
  // From the function's scores, [head][place], into EntryState::Head::ahead.
  void keep_scores(std::span<const float> scores, EntryState& state) const;

 private:
  static constexpr int kPlaces = 32;

  int row_at(int place) const { return std::clamp(place - first_place_, 0, count_ - 1); }
  HostArray part(const char* name, EntryPart part) const;

  const LayerView& layer_;
  int first_position_;
  int first_place_;
  int count_;
};

AheadTile::AheadTile(const LayerView& layer)
    : layer_(layer),
      first_position_(layer.cache.tokens_seen() - 1),
      first_place_(first_position_ % kPlaces),
      count_(std::min(layer.ahead.count, kPlaces - first_place_)) {}

std::vector<HostArray> AheadTile::arrays(const PythonInputs& inputs) const {
  const int heads = layer_.shape().kv_heads;
  HostArray positions{"positions", {heads, kPlaces}};
  HostArray tokens{"tokens", {heads, kPlaces}};
  for (int index = 0; index < heads * kPlaces; ++index) {
    positions.integers.push_back(first_position_ + row_at(index % kPlaces));
    tokens.integers.push_back(layer_.tokens[positions.integers.back()]);
  }
  std::vector<HostArray> all = {positions};
  if (inputs.tokens) all.push_back(tokens);
  if (inputs.keys) all.push_back(part("keys", EntryPart::kKeys));
  if (inputs.unrotated_keys) all.push_back(part("unrotated_keys", EntryPart::kUnrotatedKeys));
  if (inputs.values) all.push_back(part("values", EntryPart::kValues));
  return all;
}

// What a policy sees of a vector that has just been appended.
void read_back_new(const VectorFormat& format, std::span<float> vector) {
  format.rotation.rotate(vector.data(), format.size);
  round_trip(format, vector);
  format.rotation.rotate_back(vector.data(), format.size);
}

HostArray AheadTile::part(const char* name, EntryPart part) const {
  const AttentionShape& shape = layer_.shape();
  const int width = shape.kv_width();
  const int column = shape.query_width() + (part == EntryPart::kValues ? width : 0);
  const std::vector<float> rows =
      layer_.backend.download(layer_.ahead.first(count_).columns(column, width));
  HostArray array{name, {shape.kv_heads, kPlaces, shape.head_dim}};
  array.floats.resize(static_cast<size_t>(kPlaces) * width);
  const VectorFormat& format =
      part == EntryPart::kValues ? layer_.cache.format().values : layer_.cache.format().keys;
  float* next = array.floats.data();
  for (int head = 0; head < shape.kv_heads; ++head) {
    for (int place = 0; place < kPlaces; ++place, next += shape.head_dim) {
      std::copy_n(&rows[row_at(place) * width + head * shape.head_dim], shape.head_dim, next);
      read_back_new(format, {next, static_cast<size_t>(shape.head_dim)});
      if (part != EntryPart::kUnrotatedKeys || shape.rotary == nullptr) continue;
      shape.rotary->shift(next, 1, -(first_position_ + row_at(place)));
    }
  }
  return array;
}

void AheadTile::keep_scores(std::span<const float> scores, EntryState& state) const {
  for (size_t head = 0; head < state.heads.size(); ++head) {
    const std::span<const float> own = scores.subspan(head * kPlaces + first_place_, count_);
    state.heads[head].ahead.assign(own.rbegin(), own.rend());
  }
}

class PythonScorer final : public Scorer {
 public:
  explicit PythonScorer(PythonFunction function)
      : function_(std::move(function)), declared_(function_.inputs) {}

  void expect(EntryChanges changes) override {
    reindexed_ = changes.reindexed;
    remembers_ =
        declared_.entrywise && !declared_.rewrites && !changes.reindexed && !changes.quantised_late;
  }

  Defaults defaults() const override { return {}; }
  CacheSpec cache_spec() const override {
    return {.recent_queries = declared_.queries,
            .attention_sums = declared_.attention_sums,
            .state_per_entry = declared_.state,
            .biases = declared_.biases};
  }
  std::optional<std::string> source_digest() const override { return function_.source_digest; }

  Scores score(const LayerView& layer) const override {
    if (declared_.budget) return {};
    Cut cut;
    evaluate(layer, cut);
    return cut.scores;
  }

  void adjust(const LayerView& layer, Cut& cut) const override {
    if (declared_.budget) evaluate(layer, cut);
  }

  std::optional<EntryParts> rewrites() const override {
    if (!declared_.rewrites) return std::nullopt;
    return EntryParts{declared_.keys, declared_.values};
  }

  void rewrite(const LayerView& layer, const Cut& /*cut*/,
               std::span<RewrittenHead> heads) const override {
    const auto entries = std::ssize(heads[0].positions);
    EntryState order{.tokens_seen = layer.cache.tokens_seen()};
    HostArray scores{"scores", {std::ssize(heads), entries}};
    HostArray fates{"_fates", scores.shape};
    for (const RewrittenHead& head : heads) {
      order.heads.push_back({head.positions});
      scores.floats.insert(scores.floats.end(), head.scores.begin(), head.scores.end());
      const auto own = fates.integers.insert(fates.integers.end(), entries, 0);
      for (const int entry : head.staying) own[entry] = 1;
      for (const int entry : head.leaving) own[entry] = -1;
    }
    const OrderedLayer ordered(layer, order, 0);
    std::vector<HostArray> arrays = gather(ordered, ordered.entries());
    arrays.push_back(std::move(scores));
    arrays.push_back(std::move(fates));
    const std::vector<std::vector<float>> made =
        function_.step("rewrite", {.layer = layer, .arrays = std::move(arrays)}).arrays;
    for (int index = 0; index < std::ssize(heads); ++index) {
      RewrittenHead& head = heads[index];
      const auto take = [&](const std::vector<float>& numbers, Rows to) {
        const size_t each = numbers.size() / heads.size();
        if (each > 0) layer.backend.upload(std::span(numbers).subspan(index * each, each), to);
      };
      take(made[0], head.keys);
      take(made[1], head.values);
      take(made[2], {head.biases.data(), 1, ordered.entries(), ordered.entries()});
      for (const int entry : head.leaving) {
        const int into = std::bit_cast<int>(made[3][index * entries + entry]);
        if (into >= 0) head.merges.push_back({entry, into});
      }
    }
  }

  std::optional<std::string> why_not(Regime regime) const override {
    if (!declared_.head_budgets || cuts_once(regime)) return std::nullopt;
    return "heads get budgets of their own only in a single cut";
  }
  std::optional<std::string> why_heads_cannot_share() const override {
    return declared_.head_budgets ? std::optional("it sets their budgets itself") : std::nullopt;
  }

 private:
  std::vector<HostArray> gather(const OrderedLayer& ordered, int count) const {
    std::vector<HostArray> arrays;
    arrays.push_back(ordered.positions(count));
    if (declared_.tokens) arrays.push_back(ordered.tokens(count));
    if (declared_.keys) arrays.push_back(ordered.part("keys", EntryPart::kKeys, count));
    if (declared_.unrotated_keys) {
      arrays.push_back(ordered.part("unrotated_keys", EntryPart::kUnrotatedKeys, count));
    }
    if (declared_.values) arrays.push_back(ordered.part("values", EntryPart::kValues, count));
    if (declared_.attention_sums) arrays.push_back(ordered.attention_sums());
    if (declared_.queries > 0) arrays.push_back(ordered.queries(declared_.queries, reindexed_));
    if (declared_.biases) arrays.push_back(ordered.biases());
    return arrays;
  }

  // Evicting at every token would call the function at every token, so a tile is scored at once.
  std::vector<float> score_newest(const LayerView& layer) const {
    std::vector<EntryState::Head>& heads = layer.state->heads;
    if (heads[0].ahead.empty()) {
      const AheadTile tile(layer);
      tile.keep_scores(function_.call({.layer = layer, .arrays = tile.arrays(declared_)}).scores,
                       *layer.state);
    }
    std::vector<float> scores;
    for (EntryState::Head& head : heads) {
      scores.push_back(head.ahead.back());
      head.ahead.pop_back();
    }
    return scores;
  }

  void evaluate(const LayerView& layer, Cut& cut) const {
    if (layer.cache.most_entries() == 0) {
      cut.scores = layer.upload(layer.zeros());
      return;
    }
    EntryState first_state;
    EntryState& state = layer.state != nullptr ? *layer.state : first_state;
    OrderedLayer ordered(layer, state, remembers_ ? 1 : declared_.state);
    const int count = remembers_ ? ordered.new_entries() : ordered.entries();
    const int keep = cut.keep.empty() ? 0 : cut.keep[0];
    const auto call = [&] {
      std::vector<HostArray> arrays = gather(ordered, count);
      if (declared_.state > 0) arrays.push_back(ordered.state());
      return function_.call(
          {layer, ordered.new_entries(), keep, cut.protection, std::move(arrays)});
    };
    const PythonResult result = remembers_ && layer.state != nullptr && count == 1
                                    ? PythonResult{score_newest(layer)}
                                    : call();
    assert(std::ssize(result.scores) == int64_t{count} * layer.shape().kv_heads);

    ordered.set_state(remembers_ ? result.scores : result.state);
    cut.scores = ordered.upload([&](int head) {
      return remembers_ ? state.heads[head].values.data() : &result.scores[head * count];
    });
    // A budget that holds everything evicts nothing, however it is dealt out.
    if (keep == ordered.entries()) return;
    for (size_t head = 0; head < result.budgets.size(); ++head) {
      cut.keep.at(head) = std::min(result.budgets[head], ordered.entries());
    }
  }

  PythonFunction function_;
  PythonInputs declared_;
  bool reindexed_ = false;
  // Each entry is scored once, perhaps before the cache holds it, and its score is its state. That
  // is right only if no entry changes while it is held.
  bool remembers_ = false;
};

}  // namespace

std::unique_ptr<Scorer> make_python_evicter(PythonFunction function) {
  return std::make_unique<PythonScorer>(std::move(function));
}

}  // namespace kvstress
