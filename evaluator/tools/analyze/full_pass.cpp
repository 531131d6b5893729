#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "engine/policies/ordered_head.h"
#include "evaluator/tools/analyze/measures.h"

namespace kvstress {
namespace {

uint8_t mark_of(PivotThreshold threshold, bool is_late) {
  return 1 << (2 * static_cast<int>(threshold) + int{is_late});
}

// The caches keep the queries of one block, which is read before the next is fed.
constexpr int kQueriesAtATime = 192;

class FullReader {
 public:
  FullReader(Engine& engine, std::span<const int> tokens, const PassPlan& plan)
      : engine_(engine), tokens_(tokens), plan_(plan) {
    const ModelConfig& model = engine.config();
    LayerActivations blank;
    if (plan.persistence) {
      const PivotTally tally(static_cast<int>(tokens.size()));
      blank.query_heads.assign(model.query_heads, tally);
      if (model.kv_heads < model.query_heads) blank.kv_heads.assign(model.kv_heads, tally);
    }
    reading_ = {std::vector(model.layers.size(), blank), plan.maps};
    for (MapRow& row : reading_.maps) row.attention.assign(row.position + 1, 0);
  }

  FullPass read(const std::function<void(int)>& on_tokens) && {
    Sequence sequence =
        engine_.start(plan_.cache_spec(), nullptr, static_cast<int>(tokens_.size()));
    FeedOptions options;
    if (plan_.mlp) options.observer = [this](const Observation& seen) { watch_mlp(seen); };
    for (std::span<const int> rest = tokens_; !rest.empty();) {
      const int count = static_cast<int>(std::min<size_t>(kQueriesAtATime, rest.size()));
      const Feed feed{&sequence, rest.first(count)};
      engine_.feed({&feed, 1}, options);
      rest = rest.subspan(count);
      const std::vector<LayerView> layers = sequence.views();
      engine_.backend().for_each(static_cast<int>(layers.size()),
                                 [&](int layer) { read_attention(layers[layer], count); });
      if (on_tokens) on_tokens(sequence.tokens_seen());
    }
    return std::move(reading_);
  }

 private:
  void watch_mlp(const Observation& seen) {
    if (seen.stage < LayerStage::kBeforeMlp) return;
    std::vector<float> rows = engine_.backend().download(seen.rows);
    if (seen.stage == LayerStage::kBeforeMlp) {
      mlp_input_ = std::move(rows);
      return;
    }
    MlpMeans& means = reading_.layers[seen.layer].mlp;
    const auto tokens = static_cast<double>(tokens_.size());
    for (size_t at = 0; at < rows.size(); at += seen.rows.width) {
      const VectorSums sums(&mlp_input_[at], &rows[at], seen.rows.width);
      if (!std::isfinite(sums.distance)) {
        throw Error("the hidden states of layer {} hold a NaN or an infinity", seen.layer);
      }
      if (seen.stage == LayerStage::kMlpAdded) {
        means.mlp_length += sums.distance / tokens;
        continue;
      }
      means.cosine += sums.cosine() / tokens;
      means.input_length += sums.first_length / tokens;
      means.output_length += sums.second_length / tokens;
    }
  }

  void read_attention(const LayerView& layer, int queries) {
    const int end = layer.cache.tokens_seen();
    std::vector<MapRow*> maps;
    for (MapRow& row : reading_.maps) {
      if (row.layer == layer.index && row.position >= end - queries && row.position < end) {
        maps.push_back(&row);
      }
    }
    if (!plan_.persistence && maps.empty()) return;
    for (int head = 0; head < layer.shape().kv_heads; ++head) {
      assert(std::ranges::is_sorted(layer.cache.held_positions(head)));
      download_attention(layer, head, queries, [&](int position, Rows attention) {
        const Rows causal = attention.columns(0, position + 1);
        for (int member = 0; member < causal.count; ++member) {
          if (std::isfinite(causal[member][position])) continue;
          throw Error("the attention of layer {} holds a NaN or an infinity", layer.index);
        }
        if (plan_.persistence) tally(reading_.layers[layer.index], head, causal);
        for (MapRow* row : maps) {
          if (row->position == position) add_to_map(*row, head, causal);
        }
      });
    }
  }

  static void tally(LayerActivations& layer, int kv_head, Rows group) {
    const auto width = static_cast<size_t>(group.width);
    for (int member = 0; member < group.count; ++member) {
      layer.query_heads[kv_head * group.count + member].add({group[member], width});
    }
    if (layer.kv_heads.empty()) return;
    std::vector<float> mean(width);
    for (int member = 0; member < group.count; ++member)
      add_share(group[member], group.count, mean);
    layer.kv_heads[kv_head].add(mean);
  }

  void add_to_map(MapRow& row, int kv_head, Rows group) const {
    for (int member = 0; member < group.count; ++member) {
      if (row.head && *row.head != kv_head * group.count + member) continue;
      add_share(group[member], row.head ? 1 : engine_.config().query_heads, row.attention);
    }
  }

  static void add_share(const float* values, int count, std::vector<float>& mean) {
    const float share = 1 / static_cast<float>(count);
    for (size_t i = 0; i < mean.size(); ++i) mean[i] += share * values[i];
  }

  Engine& engine_;
  std::span<const int> tokens_;
  const PassPlan& plan_;
  FullPass reading_;
  std::vector<float> mlp_input_;
};

}  // namespace

void PivotTally::add(std::span<const float> attention) {
  const bool is_late = attention.size() > marks_.size();
  const size_t count = std::min(attention.size(), marks_.size());
  for (const PivotThreshold threshold : kPivotThresholds) {
    const size_t divisor =
        threshold == PivotThreshold::kPosition ? attention.size() : marks_.size();
    // The first query gives exactly 1, whatever a back end rounds that to.
    if (divisor == 1) continue;
    const float level = 1 / static_cast<float>(divisor);
    const uint8_t mark = mark_of(threshold, is_late);
    uint8_t* marks = marks_.data();
    for (size_t token = 0; token < count; ++token)
      marks[token] |= attention[token] > level ? mark : 0;
  }
}

PivotalSets PivotTally::sets(PivotThreshold threshold) const {
  PivotalSets sets;
  for (const uint8_t marks : marks_) {
    const bool early = (marks & mark_of(threshold, false)) != 0;
    const bool late = (marks & mark_of(threshold, true)) != 0;
    sets.early += int{early};
    sets.late += int{late};
    sets.both += int{early && late};
  }
  return sets;
}

CacheSpec PassPlan::cache_spec() const {
  return {.recent_queries = persistence || !maps.empty() ? kQueriesAtATime : 0,
          .kv = kv,
          .keeps_hidden = true};
}

FullPass read_in_full(Engine& engine, std::span<const int> tokens, const PassPlan& plan,
                      const std::function<void(int)>& on_tokens) {
  return FullReader(engine, tokens, plan).read(on_tokens);
}

}  // namespace kvstress
