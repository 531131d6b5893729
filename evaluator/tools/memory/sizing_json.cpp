#include "evaluator/tools/memory/sizing.h"
#include "records/json_values.h"
#include "reports/findings/finding.h"

namespace kvstress {
namespace {

Json batch_to_json(const BatchBytes& bytes) {
  const SequenceBytes& one = bytes.sequence;
  return {{"cache_bytes", bytes.cache},
          {"policy_bytes", bytes.policy},
          {"total_bytes", bytes.total},
          {"largest_batch", bytes.largest_batch},
          {"sequence",
           {{"entries", one.entries},
            {"held_bytes", one.held},
            {"allocated_bytes", one.allocated},
            {"peak_bytes", one.peak},
            {"policy_bytes", one.peak_policy}}}};
}

Json cache_to_json(const SizedCache& cache, const Sizing& sizing) {
  Json json = {{"length", cache.length},
               {"batch", cache.batch},
               {"policy", or_null(cache.policy)},
               {"budget", or_null(cache.budget)},
               {"regime", cache.regime ? Json(to_string(*cache.regime)) : Json()},
               {"kv", cache.kv}};
  json.update(batch_to_json(cache.by_variant[sizing.own_variant]));
  for (size_t i = 0; i < sizing.variants.size(); ++i) {
    json["variants"][sizing.variants[i].name] = batch_to_json(cache.by_variant[i]);
  }
  return json;
}

}  // namespace

Json sizing_to_json(const Sizing& sizing) {
  const AttentionVariant& own = sizing.variants[sizing.own_variant];
  Json json = {{"kind", "memory"},
               {"schema_version", kFindingSchemaVersion},
               {"model", sizing.model},
               {"layers", sizing.layers},
               {"query_heads", sizing.query_heads},
               {"kv_heads", own.kv_heads},
               {"head_dim", sizing.head_dim},
               {"attention", own.name},
               {"weight_type", sizing.weight_type},
               {"weight_bytes", own.weight_bytes},
               {"fit_bytes", sizing.fit_bytes},
               {"warnings", sizing.warnings}};
  for (const auto& [name, kv_heads, weight_bytes] : sizing.variants) {
    json["variants"][name] = {{"kv_heads", kv_heads}, {"weight_bytes", weight_bytes}};
  }
  for (const SizedCache& cache : sizing.caches)
    json["caches"].push_back(cache_to_json(cache, sizing));
  return json;
}

}  // namespace kvstress
