// What `memory` finds, as docs/schemas/memory.schema.json describes it.
#pragma once

#include "records/json_field.h"

namespace kvstress {

// One sequence that reaches its length.
struct SequenceBytes {
  int entries = 0;          // The most that a head holds while decoding.
  int64_t held = 0;         // Those entries.
  int64_t allocated = 0;    // The same in whole pages.
  int64_t policy = 0;       // The policy's state while decoding. Only the batch's is stored.
  int64_t peak = 0;         // As a run's `peak_bytes`. Before a single cut, that is the prompt.
  int64_t peak_policy = 0;  // As a run's `policy_bytes`.

  void fields(auto& json) {
    json("entries", entries);
    json("held_bytes", held);
    json("allocated_bytes", allocated);
    json("peak_bytes", peak);
    json("policy_bytes", peak_policy);
  }
};

struct BatchBytes {
  SequenceBytes sequence;
  int64_t cache = 0;
  int64_t policy = 0;
  int64_t total = 0;  // With the weights, while the last prompt is read.
  int64_t largest_batch = 0;

  void fields(auto& json) {
    json("cache_bytes", cache);
    json("policy_bytes", policy);
    json("total_bytes", total);
    json("largest_batch", largest_batch);
    json("sequence", sequence);
  }
};

struct AttentionVariant {
  std::string name;  // "mha", "gqa" or "mqa".
  int kv_heads = 0;
  int64_t weight_bytes = 0;

  void fields(auto& json) {
    json("kv_heads", kv_heads);
    json("weight_bytes", weight_bytes);
  }
};

struct SizedCache {
  int length = 0;
  int batch = 0;
  std::optional<std::string> policy;  // None: any that has no state.
  std::optional<std::string> budget;
  std::optional<Regime> regime;
  std::string kv;
  BatchBytes own;                      // Of the model as it is.
  std::vector<BatchBytes> by_variant;  // In the order of Sizing::variants.
  KeyLabels labels;

  void fields(auto& json, const std::vector<AttentionVariant>& variants) {
    json("length", length);
    json("batch", batch);
    json("policy", policy);
    labels.fields(json);
    json("budget", budget);
    json("regime", regime);
    json("kv", kv);
    own.fields(json);
    if (json.is_read()) by_variant.resize(variants.size());
    for (size_t i = 0; i < variants.size(); ++i) json["variants"](variants[i].name, by_variant[i]);
  }
};

struct Sizing {
  static constexpr const char* kKind = "memory";

  std::string model;
  int layers = 0;
  int query_heads = 0;
  int head_dim = 0;
  std::string weight_type;
  int64_t fit_bytes = 0;
  AttentionVariant own;  // It is also among the variants.
  std::vector<AttentionVariant> variants;
  std::vector<SizedCache> caches;
  std::vector<std::string> warnings;

  void fields(auto& json) {
    json("model", model);
    json("layers", layers);
    json("query_heads", query_heads);
    json("kv_heads", own.kv_heads);
    json("head_dim", head_dim);
    json("attention", own.name);
    json("weight_type", weight_type);
    json("weight_bytes", own.weight_bytes);
    json("fit_bytes", fit_bytes);
    json("warnings", warnings, kMayLack);
    json.named("variants", variants, &AttentionVariant::name);
    json["caches"].each(caches, [&](const auto& item, auto& one) { one.fields(item, variants); });
    json.require(!caches.empty(), "caches", "is empty");
  }
};

}  // namespace kvstress
