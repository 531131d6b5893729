// One sequence's caches, with the rule that bounds them and the memory that they have taken.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/policies/policy.h"
#include "kernels/backend.h"

namespace kvstress {

struct CacheUsage {
  int64_t evicted = 0;  // Entries, over all layers and heads.
  int64_t held_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t held_policy_bytes = 0;
  int64_t peak_policy_bytes = 0;
};

class Sequence {
 public:
  Sequence(std::vector<std::unique_ptr<LayerCache>> caches, int kv_heads, const Needs& needs);

  int tokens_seen() const { return layers_.front().cache->tokens_seen(); }
  CacheUsage usage() const;
  // [layer][KV head]: ascending positions.
  std::vector<std::vector<std::vector<int>>> kept() const;

  // A copy with the same rule and history.
  Sequence fork() const;
  // A copy that gathers only `needs`, as if it had done so from the start.
  Sequence fork_needing(const Needs& needs) const;
  // From here on every token is followed by the policy's eviction. The policy must outlive it.
  void stream(const Policy& policy, int budget);

  // One layer's scores serve every budget of a policy.
  std::vector<Scores> score(const Policy& policy, Backend& backend) const;
  // Cuts each head once, to the budget. The policy's state has then served, and is dropped.
  void cut(const std::vector<Scores>& scores, const Eviction& eviction, Backend& backend);

  // For the forward pass, which appends to a layer's cache and then calls settle().
  LayerCache& cache(int layer) { return *layers_[layer].cache; }
  // How many tokens the layer can take before it has to evict, the last of them included.
  int tokens_until_eviction(int layer) const;
  void settle(int layer);

 private:
  // Peaks are kept by layer, so that they do not depend on how tokens are grouped into blocks.
  struct Layer {
    std::unique_ptr<LayerCache> cache;
    int64_t evicted = 0;
    int64_t peak_bytes = 0;
    int64_t peak_policy_bytes = 0;
  };
  struct Streaming {
    const Scorer* scorer;
    Eviction eviction;
  };

  Sequence() = default;
  static void note_peaks(Layer& layer);
  int most_entries(const Layer& layer) const;
  void evict(Layer& layer, const Scores& scores, int keep, Protection protection) const;

  std::vector<Layer> layers_;
  int kv_heads_ = 0;
  Needs needs_;
  std::optional<Streaming> streaming_;
};

}  // namespace kvstress
