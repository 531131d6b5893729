#include "engine/sweep/byte_budget.h"

#include <algorithm>

#include "engine/cache/attention_shape.h"
#include "engine/cache/encoding.h"
#include "engine/cache/vote_schedule.h"

namespace kvstress {
namespace {

int64_t peak_of_stream(const ModelConfig& model, const Policy& policy,
                       const std::vector<Eviction>& evictions, int tokens) {
  std::vector<int> ballots(evictions.size());
  for (const VoteSchedule& votes : schedule_stream(model, policy, evictions, tokens))
    ballots[votes.layer] = votes.most_ballots();
  const CacheSpec reading = policy.cache_spec();
  CacheSpec answering = reading;
  answering.kv = policy.kv_format();
  int64_t total = 0;
  for (int layer = 0; layer < std::ssize(evictions); ++layer) {
    const AttentionShape shape = attention_shape(model, layer, nullptr);
    // A token is appended before one is evicted.
    const int most =
        evictions[layer].binds(shape) ? std::min(tokens - 1, evictions[layer].budget) + 1 : tokens;
    const auto taken = [&](const CacheSpec& spec) {
      const CacheBytes bytes =
          cache_bytes(shape, spec, most_held(shape, spec, most), tokens, ballots[layer]);
      return bytes.allocated + bytes.policy;
    };
    total += std::max(taken(reading), taken(answering));
  }
  return total;
}

// What a head holds after each token of the reply, on average and rounded up: it grows from the
// prompt to its budget, and from then on goes round between two evictions.
int mean_entries_in_reply(const Eviction& eviction, BudgetExtent extent) {
  const int64_t steps = std::max(1, extent.tokens - extent.read_in_full);
  const auto sum_from = [](int64_t first, int64_t count) {
    return count * first + count * (count - 1) / 2;
  };
  const int64_t growing = std::clamp<int64_t>(eviction.budget + 1 - extent.read_in_full, 0, steps);
  const int keep = eviction.streaming_keep();
  const int period = eviction.budget + 1 - keep;
  const int64_t sum = sum_from(extent.read_in_full, growing) +
                      (steps - growing) / period * sum_from(keep, period) +
                      sum_from(keep, (steps - growing) % period);
  return static_cast<int>((sum + steps - 1) / steps);
}

int64_t mean_while_decoding(const ModelConfig& model, const Policy& policy,
                            const std::vector<Eviction>& evictions, BudgetExtent extent) {
  std::vector<int> ballots(evictions.size());
  for (const VoteSchedule& votes :
       schedule_stream(model, policy, evictions, extent.tokens, extent.read_in_full)) {
    ballots[votes.layer] = votes.most_ballots();
  }
  CacheSpec spec = policy.cache_spec();
  spec.kv = policy.kv_format();
  int64_t total = 0;
  for (int layer = 0; layer < std::ssize(evictions); ++layer) {
    const AttentionShape shape = attention_shape(model, layer, nullptr);
    const int held = most_held(shape, spec, mean_entries_in_reply(evictions[layer], extent));
    const CacheBytes bytes = cache_bytes(shape, spec, held, extent.tokens, ballots[layer]);
    total += bytes.held + bytes.policy;
  }
  return total;
}

int64_t mean_after_cut(const ModelConfig& model, const Policy& policy,
                       const std::vector<Eviction>& evictions, BudgetExtent extent) {
  CacheSpec spec = policy.cache_spec().after_cut();
  spec.kv = policy.kv_format();
  int64_t total = 0;
  for (int layer = 0; layer < std::ssize(evictions); ++layer) {
    const AttentionShape shape = attention_shape(model, layer, nullptr);
    const int entries = std::min(extent.tokens, evictions[layer].budget) + extent.added;
    const CacheBytes bytes =
        cache_bytes(shape, spec, most_held(shape, spec, entries), extent.tokens + extent.added);
    total += bytes.held + bytes.policy;
  }
  return total;
}

// As tables show it: the peak in `streaming`, and otherwise at the reply's mean step.
int64_t most_when_encoded(const ModelConfig& model, const Compression& cell, BudgetExtent extent,
                          double share) {
  const Policy& policy = *cell.policy;
  const bool is_cut = cuts_once(cell.regime);
  const bool is_peak = cell.regime == Regime::kStreaming;
  const int encoded = is_cut || is_peak ? extent.tokens : (extent.read_in_full + extent.tokens) / 2;
  // New entries wait for their turn in pages, of which the last is not full.
  const int tokens = encoded + extent.added + (is_peak ? kPageSlots : 0);
  const CacheSpec spec = is_cut ? policy.cache_spec().after_cut() : policy.cache_spec();
  Eviction budget = policy.eviction(extent.tokens);
  budget.share = share;
  int64_t total = model.state_bytes();
  for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
    const AttentionShape shape = attention_shape(model, layer, nullptr);
    const CacheBytes plain = cache_bytes(shape, spec, most_held(shape, spec, tokens), tokens);
    total +=
        plain.policy + (share < 1 && policy.edits_layer(shape, extent.tokens + 2 * extent.added + 2)
                            ? most_encoded_bytes(shape, policy, budget, encoded, tokens)
                        : is_peak ? plain.allocated
                                  : plain.held);
  }
  return total;
}

}  // namespace

std::optional<double> encoded_share(const ModelConfig& model, const Compression& cell,
                                    BudgetExtent extent) {
  if (const std::optional<double> share = cell.budget->share()) return share;
  constexpr int kSteps = 4096;
  const auto fits = [&](int steps) {
    return static_cast<double>(most_when_encoded(model, cell, extent, 1.0 * steps / kSteps)) <=
           cell.budget->amount();
  };
  if (fits(kSteps)) return 1;
  int enough = 0;
  for (int more = kSteps / 2; more > 0; more /= 2) enough += fits(enough + more) ? more : 0;
  return enough > 0 ? std::optional(1.0 * enough / kSteps) : std::nullopt;
}

BudgetExtent extent_of(const Script& script, Regime regime) {
  if (regime == Regime::kStreaming) return {script.longest()};
  if (regime == Regime::kDecoding)
    return {.tokens = script.longest(), .read_in_full = script.turns()[0].cut_at(regime).value()};
  BudgetExtent extent;
  int64_t summed = 0;
  int64_t all_steps = 0;
  for (const Turn& turn : script.turns()) {
    const int cut = turn.cut_at(regime).value();
    // A reply's first token is predicted before any is fed, and a choice's after one.
    const int steps = turn.end() - turn.start() + (turn.step->kind == Step::kScore ? 1 : 0);
    extent = {std::max(extent.tokens, cut), std::max(extent.added, turn.start() - cut + steps / 2)};
    summed += int64_t{steps} * (turn.start() - cut + steps / 2);
    all_steps += steps;
  }
  // A cell's memory is the most among choices, but the mean over a conversation's replies.
  if (script.kind() == RequestKind::kGenerate && all_steps > 0)
    extent.added = static_cast<int>((summed + all_steps - 1) / all_steps);
  return extent;
}

std::optional<int> budget_entries(const ModelConfig& model, const Compression& cell,
                                  BudgetExtent extent) {
  const Budget& budget = cell.budget.value();
  if (cell.policy->encoder() != nullptr)
    return encoded_share(model, cell, extent) ? std::optional(extent.tokens) : std::nullopt;
  if (budget.unit() != Budget::Unit::kBytes) return budget.entries(extent.tokens);
  const auto fits = [&](int entries) {
    const Policy& policy = *cell.policy;
    const std::vector<Eviction> evictions =
        policy.layer_evictions(entries, extent.tokens, static_cast<int>(model.layers.size()));
    const int64_t bytes = cuts_once(cell.regime) ? mean_after_cut(model, policy, evictions, extent)
                          : cell.regime == Regime::kDecoding
                              ? mean_while_decoding(model, policy, evictions, extent)
                              : peak_of_stream(model, policy, evictions, extent.tokens);
    return static_cast<double>(bytes + model.state_bytes()) <= budget.amount();
  };
  // From the top, since state need not grow with the budget: a small one keeps more ballots open.
  int enough = std::max(1, extent.tokens);
  int too_many = enough + 1;
  while (!fits(enough)) {
    if (enough == 1) return std::nullopt;
    too_many = enough;
    enough -= std::max(1, enough / 8);
  }
  while (too_many - enough > 1) {
    const int middle = enough + (too_many - enough) / 2;
    (fits(middle) ? enough : too_many) = middle;
  }
  return enough;
}

}  // namespace kvstress
