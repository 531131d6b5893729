// The sizes and the work of one model's steps, and how far a branch goes. Every reply is taken to
// reach its cap.
#pragma once

#include "engine/model/config.h"
#include "engine/sweep/plan.h"

namespace kvstress {

class CostModel {
 public:
  explicit CostModel(const ModelConfig& model);

  const ModelConfig& model() const { return model_; }
  int64_t layers() const { return std::ssize(model_.layers); }

  // What a sequence's caches really take, on whichever device needs more for them.
  int64_t bytes(const CacheSpec& cache_spec, int entries, int tokens_seen, int ballots = 0) const;
  int64_t layer_bytes(int layer, const CacheSpec& cache_spec, int entries, int tokens_seen,
                      int ballots = 0) const;
  // On top of a plain cache. An encoder in Python holds its entries decoded, in f32.
  int64_t editing_bytes(const Policy& policy, int tokens) const;

  double layer_weights() const;
  double head_weights() const;
  // One query against the keys alone. The values cost as much again.
  double key_flops(double entries) const;
  double token_flops(double entries) const { return 2 * layer_weights() + 2 * key_flops(entries); }

 private:
  const ModelConfig& model_;
  std::vector<AttentionShape> shapes_;
};

// The tokens that follow the prefill in a sequence that a branch ends in.
struct Tail {
  int reach = 0;  // The most that it holds at a time.
  int fed = 0;    // More than that, if turns go back to a saved copy.
  int predicted = 0;
  bool has_saved_copy = false;
};

// One for each choice, and otherwise one.
std::vector<Tail> tails_of(const Script& script, const Prefill& prefill);

struct HeldEntries {
  int most = 0;
  double mean = 0;
};

// The entries of a head while a branch goes on to `end` tokens, from its first eviction on.
HeldEntries entries_held(const BranchPlan& plan, int end);

// The most tokens that one of the extra passes of a branch's policy feeds.
int extra_pass_tokens(const Prompt& prompt, const BranchPlan& plan);

}  // namespace kvstress
