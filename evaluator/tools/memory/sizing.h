// What a model's weights and caches take, from its config alone.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/json_fwd.h"
#include "evaluator/settings/config.h"

namespace kvstress {

struct SizingRequest {
  // Its model may also be a config file. Beside `full`, its policies and budgets are sized if
  // `given` names either; budgets alone stand for any policy that has no state.
  RunConfig config;
  std::vector<int> batches = {1};
  std::vector<std::string> kv;  // Each may have keys: "int4:kv-group=32". Empty: the weights'.
  int64_t fit_bytes = int64_t{80} << 30;
};

// One sequence that reaches its length.
struct SequenceBytes {
  int entries = 0;          // The most that a head holds while decoding.
  int64_t held = 0;         // Those entries.
  int64_t allocated = 0;    // The same in whole pages.
  int64_t policy = 0;       // The policy's state while decoding.
  int64_t peak = 0;         // As a run's `peak_bytes`. Before a single cut, that is the prompt.
  int64_t peak_policy = 0;  // As a run's `policy_bytes`.
};

struct BatchBytes {
  SequenceBytes sequence;
  int64_t cache = 0;
  int64_t policy = 0;
  int64_t total = 0;  // With the weights, while the last prompt is read.
  int64_t largest_batch = 0;
};

struct AttentionVariant {
  std::string name;  // "mha", "gqa" or "mqa".
  int kv_heads = 0;
  int64_t weight_bytes = 0;
};

struct SizedCache {
  int length = 0;
  int batch = 0;
  std::optional<std::string> policy;  // None: any that has no state.
  std::optional<std::string> budget;
  std::optional<Regime> regime;
  std::string kv;
  std::vector<BatchBytes> by_variant;
};

struct Sizing {
  std::string model;
  int layers = 0;
  int query_heads = 0;
  int head_dim = 0;
  std::string weight_type;
  int64_t fit_bytes = 0;
  std::vector<AttentionVariant> variants;
  size_t own_variant = 0;
  std::vector<SizedCache> caches;
  std::vector<std::string> warnings;
};

Sizing size_memory(const SizingRequest& request);

// As docs/schemas/memory.schema.json describes it.
Json sizing_to_json(const Sizing& sizing);

}  // namespace kvstress
