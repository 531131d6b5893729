#include "engine/sweep/estimate.h"

#include <algorithm>
#include <utility>

#include "engine/cache/attention_shape.h"
#include "engine/sweep/cost_model.h"
#include "engine/sweep/waves.h"

namespace kvstress {
namespace {

// Those of a streaming branch from where it has seen `from` tokens to where it has seen `end`.
StreamedEvictions evictions_between(const ModelConfig& model, const BranchPlan& plan, int from,
                                    int end) {
  StreamedEvictions all;
  if (!plan.streams || plan.policy->keeps_all_entries()) return all;
  for (int layer = 0; layer < std::ssize(plan.evictions); ++layer) {
    const Eviction& eviction = plan.evictions[layer];
    if (!eviction.binds(attention_shape(model, layer, nullptr))) continue;
    const int period = eviction.budget + 1 - eviction.streaming_keep();
    const auto count_by = [&](int seen) {
      return ceil_div(std::max(0, seen - std::max(plan.at, eviction.budget)), period);
    };
    all.add({1, eviction.budget + 1.0}, count_by(end) - count_by(from));
  }
  return all;
}

void add_branch(const CostModel& cost, const Prompt& prompt, const Prefill& prefill,
                const BranchPlan& plan, Cost& estimate) {
  const int read = static_cast<int>(prefill.tokens.size());
  const int repeats = prompt.sampling.repeats;
  const bool decodes = prompt.grading.decodes || plan.is_reference;
  StreamedEvictions evictions = evictions_between(cost.model(), plan, plan.at, read);
  int unread = read - plan.at;
  for (const Tail& answer : tails_of(prompt.script, prefill)) {
    const HeldEntries held = entries_held(plan, read + answer.reach);
    const int steps = decodes ? answer.predicted : std::min(answer.predicted, kExcerptTokens);
    const int graded = (prompt.grading.follows_reply ? answer.predicted : 0) +
                       static_cast<int>(prompt.answer.size());
    const int fed = answer.fed - answer.predicted + steps + graded;
    const double tokens = std::exchange(unread, 0) + 1.0 * repeats * fed;
    const double predictions = prompt.script.kind() == RequestKind::kPerplexity
                                   ? tokens
                                   : 1.0 * repeats * (steps + graded);
    evictions.add(evictions_between(cost.model(), plan, read, read + fed), repeats);
    estimate.tokens += static_cast<int64_t>(tokens);
    estimate.flops += tokens * cost.token_flops(held.mean) + predictions * 2 * cost.head_weights();
    if (prompt.script.kind() == RequestKind::kGenerate) {
      const CacheSpec answering{.kv = plan.policy->kv_format()};
      estimate.bytes_read +=
          1.0 * repeats * steps *
          static_cast<double>(cost.bytes(answering, static_cast<int>(held.mean), 0));
    }
  }
  if (evictions.count == 0) return;

  const CacheSpec cache_spec = plan.cache_spec();
  const Eviction eviction = plan.policy->eviction(*plan.budget);
  const bool rolls = plan.policy->scorer().rolling_score() && !cache_spec.reindex &&
                     eviction.streaming_keep() == eviction.budget;
  (rolls ? estimate.rolling : estimate.stepwise).add(evictions);
  // The attention of recent queries is computed again at each.
  estimate.flops += evictions.entries * std::min(cache_spec.recent_queries, read) *
                    cost.key_flops(1) / static_cast<double>(cost.layers());
}

// They feed the context once more, a part at a time.
void add_extra_passes(const CostModel& cost, const Prompt& prompt, const BranchPlan& plan,
                      Cost& estimate) {
  const int tokens = extra_pass_tokens(prompt, plan);
  if (tokens == 0) return;
  estimate.tokens += plan.at;
  estimate.flops +=
      plan.at * (cost.token_flops(plan.at + tokens / 2.0) + cost.key_flops(plan.at + tokens / 2.0));
}

void add_reading(const CostModel& cost, int tokens, int times, Cost& estimate) {
  estimate.tokens += int64_t{tokens} * times;
  estimate.flops += 1.0 * tokens * times * cost.token_flops(tokens / 2.0);
}

}  // namespace

Cost estimate_sweep(const ModelConfig& model, std::span<const Compression> cells,
                    const Prompt& prompt) {
  if (prompt.cells.empty()) return {};
  Cost estimate{.cache_bytes = plan_waves(model, cells, prompt, INT64_MAX).peak_bytes,
                .least_cache_bytes = least_cache_bytes(model, cells, prompt)};
  const CostModel cost(model);
  const bool is_perplexity = prompt.script.kind() == RequestKind::kPerplexity;
  int decoding_steps = 0;
  for (const Prefill& prefill : plan_prefills(model, cells, prompt)) {
    if (prompt.script.kind() == RequestKind::kGenerate)
      decoding_steps = tails_of(prompt.script, prefill)[0].predicted;
    const BranchPlan* last = nullptr;
    for (const BranchPlan& plan : prefill.branches) {
      if (last == nullptr || !plan.shares_scores_with(*last))
        add_extra_passes(cost, prompt, plan, estimate);
      add_branch(cost, prompt, prefill, plan, estimate);
      last = &plan;
    }
    const int tokens =
        is_perplexity ? static_cast<int>(prefill.tokens.size()) : prefill.branches.back().at;
    add_reading(cost, tokens, 1, estimate);
    if (is_perplexity) estimate.flops += tokens * 2 * cost.head_weights();
  }
  for (const int cell : prompt.cells) {
    if (cells[cell].policy->is_press())
      add_reading(cost, prompt.script.longest(), prompt.sampling.repeats, estimate);
  }
  // Taken as 16-bit weights that two prompts share.
  estimate.bytes_read +=
      1.0 * prompt.sampling.repeats * decoding_steps * (cost.layer_weights() + cost.head_weights());
  return estimate;
}

Cost& Cost::operator+=(const Cost& other) {
  cache_bytes = std::max(cache_bytes, other.cache_bytes);
  least_cache_bytes = std::max(least_cache_bytes, other.least_cache_bytes);
  tokens += other.tokens;
  flops += other.flops;
  bytes_read += other.bytes_read;
  if (other.requests) requests = requests.value_or(0) + *other.requests;
  rolling.add(other.rolling);
  stepwise.add(other.stepwise);
  return *this;
}

Cost Cost::scaled(int64_t count, int64_t of) const {
  const double factor = static_cast<double>(count) / static_cast<double>(of);
  Cost cost{cache_bytes,         least_cache_bytes,
            tokens * count / of, flops * factor,
            bytes_read * factor, requests ? std::optional(*requests * count / of) : std::nullopt};
  cost.rolling.add(rolling, factor);
  cost.stepwise.add(stepwise, factor);
  return cost;
}

}  // namespace kvstress
