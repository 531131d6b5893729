// `py:file=F:fn=NAME`: gathers what a Python function has declared, and takes its scores.
#include <cassert>

#include "engine/policies/python/ahead_tile.h"
#include "engine/policies/python/ordered_layer.h"

namespace kvstress {
namespace {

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
