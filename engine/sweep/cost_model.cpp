#include "engine/sweep/cost_model.h"

#include <algorithm>

#include "engine/cache/attention_shape.h"
#include "engine/policies/selector.h"
#include "kernels/gpu_layout.h"

namespace kvstress {
namespace {

Tail tail_of_replies(const Script& script, const Prefill& prefill) {
  const auto steps_of = [](const Step& step) {
    return step.ignore_eos ? step.max_tokens : std::max(0, step.max_tokens - 1);
  };
  Tail tail{.reach = script.longest() - script.max_new_tokens() + steps_of(script.steps.back()) -
                     static_cast<int>(prefill.tokens.size())};
  for (const Step& step : std::span(script.steps).subspan(prefill.next_step)) {
    tail.fed += static_cast<int>(step.tokens.size()) + steps_of(step);
    tail.predicted += steps_of(step);
    tail.has_saved_copy |= step.kind == Step::kMark;
  }
  return tail;
}

}  // namespace

CostModel::CostModel(const ModelConfig& model) : model_(model) {
  shapes_.reserve(model.layers.size());
  for (int layer = 0; layer < layers(); ++layer)
    shapes_.push_back(attention_shape(model, layer, nullptr));
}

int64_t CostModel::bytes(const CacheSpec& cache_spec, int entries, int tokens_seen,
                         int ballots) const {
  int64_t total = 0;
  for (int layer = 0; layer < layers(); ++layer)
    total += layer_bytes(layer, cache_spec, entries, tokens_seen, ballots);
  return total;
}

int64_t CostModel::layer_bytes(int layer, const CacheSpec& cache_spec, int entries, int tokens_seen,
                               int ballots) const {
  const AttentionShape& shape = shapes_[layer];
  const int held = most_held(shape, cache_spec, entries);
  const CacheBytes own = cache_bytes(shape, cache_spec, held, tokens_seen, ballots);
  // A position for each entry, in a list that may be twice as long as it needs to be.
  const int64_t on_host = own.allocated + own.policy + int64_t{8} * held * shape.kv_heads;
  return std::max(on_host, gpu_cache_bytes(shape, cache_spec, held, tokens_seen, ballots));
}

int64_t CostModel::editing_bytes(const Policy& policy, int tokens) const {
  if (policy.encoder() != nullptr)
    return bytes({}, tokens, tokens) - bytes({.kv = policy.kv_format()}, tokens, tokens);
  if (policy.selector() == nullptr) return 0;
  const AttentionShape& shape = shapes_[0];
  return layers() *
         policy.selector()->summary_bytes(shape, shape.format(policy.kv_format()), tokens);
}

double CostModel::layer_weights() const {
  const double per_hidden = 2.0 * (shapes_[0].query_width() + shapes_[0].kv_width()) +
                            (model_.gated_mlp ? 3.0 : 2.0) * model_.mlp_size;
  return static_cast<double>(layers()) * model_.hidden_size * per_hidden;
}

double CostModel::head_weights() const {
  return static_cast<double>(model_.vocab_size) * model_.embedding_size;
}

double CostModel::key_flops(double entries) const {
  double seen = 0;
  for (const AttentionShape& shape : shapes_)
    seen += shape.window ? std::min<double>(entries, *shape.window) : entries;
  return 2.0 * shapes_[0].query_width() * seen;
}

std::vector<Tail> tails_of(const Script& script, const Prefill& prefill) {
  if (script.kind() == RequestKind::kGenerate) return {tail_of_replies(script, prefill)};
  if (script.kind() == RequestKind::kPerplexity) return {Tail()};
  const std::vector<Turn> turns = script.turns();
  std::vector<Tail> tails;
  for (const int choice : prefill.choices) {
    const int tokens = static_cast<int>(turns[choice].step->tokens.size()) - 1;
    tails.push_back({tokens, tokens, tokens});
  }
  return tails;
}

HeldEntries entries_held(const BranchPlan& plan, int end) {
  const int budget = plan.policy->keeps_all_entries() ? end : plan.budget.value_or(end);
  const int start = plan.streams ? plan.at : std::min(plan.at, budget);
  const int unbounded = start + end - plan.at;
  if (!plan.streams || unbounded <= budget) return {unbounded, (start + unbounded) / 2.0};
  return {budget + 1, (plan.policy->eviction(budget).streaming_keep() + budget + 2) / 2.0};
}

int extra_pass_tokens(const Prompt& prompt, const BranchPlan& plan) {
  return plan.budget ? plan.policy->scorer().extra_pass_tokens(plan.at, prompt.metadata) : 0;
}

}  // namespace kvstress
