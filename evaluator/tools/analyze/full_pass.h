// One passage under full attention: its pivotal sets, attention maps and MLP cosines. Attention is
// recomputed for a block of queries at a time, so memory grows with the length and not its square.
#pragma once

#include <optional>

#include "engine/forward/engine.h"
#include "evaluator/tools/analyze/persistence.h"

namespace kvstress {

using MapRow = AttentionRow<float>;
using MlpMeans = MlpFigures<double>;

struct LayerActivations {
  std::vector<PivotTally> query_heads;
  // On attention averaged over each group, as policies see it. Only where heads are grouped.
  std::vector<PivotTally> kv_heads;
  MlpMeans mlp;
};

struct FullPass {
  std::vector<LayerActivations> layers;
  std::vector<MapRow> maps;
};

struct PassPlan {
  bool persistence = false;
  bool mlp = false;
  std::vector<MapRow> maps;  // With no attention yet.
  KvFormat kv;

  CacheSpec cache_spec() const;
};

// `on_tokens` hears how many tokens have been read so far. A NaN or an infinity throws.
FullPass read_in_full(Engine& engine, std::span<const int> tokens, const PassPlan& plan,
                      const std::function<void(int)>& on_tokens = {});

}  // namespace kvstress
