// `py:file=F:fn=NAME`: gathers what a Python function has declared, and takes its scores.
#include <cassert>
#include "engine/policies/python/function.h"
#include "engine/policies/python/ordered_layer.h"

namespace kvstress {
namespace {

// The newest token and some that follow it, for a function that scores each entry by itself.
// How far a block reaches depends on batching, and a matrix product may round by its shape. So a
// tile has one shape, a position has one place in it, and the places left over hold repeats.
class AheadTile {
 public:
  explicit AheadTile(const LayerView& layer);

  // As an f32 cache will hold them.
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

HostArray AheadTile::part(const char* name, EntryPart part) const {
  const AttentionShape& shape = layer_.shape();
  const int width = shape.kv_width();
  const int column = shape.query_width() + (part == EntryPart::kValues ? width : 0);
  const std::vector<float> rows =
      layer_.backend.download(layer_.ahead.first(count_).columns(column, width));
  HostArray array{name, {shape.kv_heads, kPlaces, shape.head_dim}};
  array.floats.resize(static_cast<size_t>(kPlaces) * width);
  float* next = array.floats.data();
  for (int head = 0; head < shape.kv_heads; ++head) {
    for (int place = 0; place < kPlaces; ++place, next += shape.head_dim) {
      std::copy_n(&rows[row_at(place) * width + head * shape.head_dim], shape.head_dim, next);
      round_trip(layer_.cache.format(), {next, static_cast<size_t>(shape.head_dim)});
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

// A spec is parsed in many places, and whether there is an interpreter is a fact of the process.
PythonLoader python_loader = nullptr;

class PythonScorer final : public Scorer {
 public:
  explicit PythonScorer(Options& options)
      : function_(python_loader(options)),
        declared_(function_.inputs),
        reindexed_(options.given("positions") == "slots"),
        // Re-indexing and late quantisation change keys that are already held.
        remembers_(declared_.entrywise && !reindexed_ && options.given("kv-from") != "answer") {}

  Defaults defaults() const override { return {}; }
  CacheSpec cache_spec() const override {
    return {.recent_queries = declared_.queries,
            .attention_sums = declared_.attention_sums,
            .state_per_entry = declared_.state};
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

  std::optional<std::string> why_not(Regime regime) const override {
    if (!declared_.head_budgets || regime != Regime::kStreaming) return std::nullopt;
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
    if (declared_.state > 0) arrays.push_back(ordered.state());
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
    const PythonResult result = remembers_ && layer.state != nullptr && count == 1
                                    ? PythonResult{score_newest(layer)}
                                    : function_.call({layer, ordered.new_entries(), keep,
                                                      cut.protection, gather(ordered, count)});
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
  bool reindexed_;
  // Each entry is scored once, perhaps before the cache holds it, and its score is its state.
  bool remembers_;
};

}  // namespace

void set_python_loader(PythonLoader loader) { python_loader = loader; }

std::unique_ptr<Scorer> make_python_scorer(Options& options) {
  if (python_loader == nullptr) {
    options.refuse(
        "this program has no Python in it.\nInstall the Python package (`pip install .` in the "
        "source folder), and give the same arguments to\n`python -m kvstress`");
  }
  return std::make_unique<PythonScorer>(options);
}

}  // namespace kvstress
