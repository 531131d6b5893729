// What is measured on one passage.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/forward/engine.h"
#include "engine/sweep/plan.h"
#include "records/findings/analysis.h"

namespace kvstress {

// The persistence of importance (Liu et al. 2023, arXiv:2305.17118, section 3): whether the tokens
// that a text's second half attends to are those that its first half attended to.

// Numbers of tokens among the first t.
struct PivotalSets {
  int early = 0;  // Those that some query of the first half attends to: S1.
  int late = 0;   // Those that some later query does: S2.
  int both = 0;
};

// One head's. It takes a row of attention at a time, and keeps a byte for each of t tokens.
class PivotTally {
 public:
  explicit PivotTally(int length) : marks_(length / 2) {}

  // What the query at the last of these positions gives to each.
  void add(std::span<const float> attention);
  PivotalSets sets(PivotThreshold threshold) const;

 private:
  std::vector<uint8_t> marks_;
};

// What cosines, lengths and distances of two vectors follow from.
struct VectorSums {
  double first_length = 0;
  double second_length = 0;
  double product = 0;
  double distance = 0;

  VectorSums(const float* first, const float* second, int size) {
    for (int i = 0; i < size; ++i) {
      const double a = first[i];
      const double b = second[i];
      first_length += a * a;
      second_length += b * b;
      product += a * b;
      distance += (a - b) * (a - b);
    }
    first_length = std::sqrt(first_length);
    second_length = std::sqrt(second_length);
    distance = std::sqrt(distance);
  }

  // 0 where a vector is 0.
  double cosine() const { return product == 0 ? 0 : product / (first_length * second_length); }
};

// One passage under full attention: its pivotal sets, attention maps and MLP cosines. Attention is
// recomputed for a block of queries at a time, so memory grows with the length and not its square.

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

// How far a policy takes attention outputs and predictions from `full`'s, at each position of a
// passage.

// An error is |o' - o| / |o|, where o is all of a layer's heads' outputs under `full`, before the
// output projection.
struct PolicyErrors {
  // [layer][position]. The policy runs in every layer, so errors of earlier ones are inherited.
  std::vector<std::vector<float>> total;
  // [layer][position]. The layer has `full`'s queries, keys and values, and only evicts.
  std::vector<std::vector<float>> own;
  std::vector<float> divergence;  // [position]: KL(full || policy) of the next token, in nats.
  std::vector<float> same_top;    // [position]: 1 if the top token is `full`'s.
};

// The passage as a sweep would plan it. A single cut takes the first half as the context.
Prompt passage_prompt(std::span<const int> tokens, SampleMetadata metadata, std::string name);
BranchPlan plan_passage(const ModelConfig& model, const Compression& cell, const Prompt& prompt);
// The first position that attends to anything other than what `full` has. It may be past the end.
int first_changed_position(const BranchPlan& plan);

// One for each plan, of which there is at least one. `on_tokens` hears how many tokens have been
// read so far.
std::vector<PolicyErrors> measure_policy_errors(Engine& engine, const Prompt& passage,
                                                std::span<const BranchPlan> plans,
                                                const std::function<void(int)>& on_tokens = {});

}  // namespace kvstress
