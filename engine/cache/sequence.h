// One sequence's caches, with the rule that bounds them and the memory that they have taken.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "engine/policies/policy.h"
#include "kernels/backend.h"

namespace kvstress {

struct CacheUsage {
  int64_t evicted = 0;  // Entries, over all layers and heads.
  int64_t peak_bytes = 0;
  int64_t peak_policy_bytes = 0;
  int64_t allocated_bytes = 0;  // Now, with the policy's state.
  // Over the steps since begin_answer(), each taken after its eviction.
  double mean_bytes = 0;
  double mean_policy_bytes = 0;
};

class Sequence {
 public:
  Sequence(std::vector<std::unique_ptr<LayerCache>> caches, int kv_heads, const Needs& needs);

  int tokens_seen() const { return layers_.front().cache->tokens_seen(); }
  CacheUsage usage() const;
  // [layer][KV head]: ascending positions.
  std::vector<std::vector<std::vector<int>>> kept() const;

  // Means are taken from the next token on, or from the last one if its step has begun the answer.
  void begin_answer(bool with_last_token);

  // A copy with the same rule and history.
  Sequence fork() const;
  // A copy that gathers only `needs`, as if it had done so from the start. Nothing may have been
  // evicted yet.
  Sequence fork_needing(const Needs& needs) const;
  void unshare();
  // From here on every token is followed by the policy's eviction. The policy must outlive it.
  void stream(const Policy& policy, int budget);

  // One layer's scores serve every budget of a policy.
  std::vector<Scores> score(const Policy& policy, Backend& backend) const;
  // Cuts each head once, to the budget. The policy's state has then served, and is dropped.
  void cut(const std::vector<Scores>& scores, const Eviction& eviction, Backend& backend);

  // For the forward pass, which appends to a layer's cache and evicts when it must.
  LayerCache& cache(int layer) { return *layers_[layer].cache; }
  // How many tokens the layer can take before it has to evict, the last of them included.
  int tokens_until_eviction(int layer) const;
  bool must_evict(int layer) const;
  void evict(int layer);

 private:
  // Memory is accounted by layer, so that it does not depend on how tokens are grouped into
  // blocks; and only before it shrinks, since in between it follows from the number of tokens.
  struct Account {
    int64_t evicted = 0;
    int64_t peak_bytes = 0;
    int64_t peak_policy_bytes = 0;
    int tokens_summed = std::numeric_limits<int>::max();
    int64_t summed_bytes = 0;
    int64_t summed_policy_bytes = 0;

    void catch_up(const LayerCache& cache, int up_to_token);
  };
  struct Layer {
    std::unique_ptr<LayerCache> cache;
    Account account;
  };
  struct Streaming {
    const Scorer* scorer;
    Eviction eviction;
  };

  Sequence() = default;
  Sequence copy(const Needs& needs) const;
  int most_entries(const Layer& layer) const;
  void evict_to(Layer& layer, const Scores& scores, int keep, Protection protection) const;

  std::vector<Layer> layers_;
  int kv_heads_ = 0;
  Needs needs_;
  int answer_start_ = 0;
  std::optional<Streaming> streaming_;
};

}  // namespace kvstress
