#include <algorithm>
#include <limits>

#include "common/error.h"
#include "engine/forward/engine.h"
#include "evaluator/tools/analyze/measures.h"

namespace kvstress {
namespace {

bool cuts_once(const BranchPlan& plan) { return plan.budget && !plan.streams; }

// A cell runs twice beside `full`: through the whole model, and as attention alone.
struct Follower {
  const BranchPlan* plan;
  Sequence whole;
  Sequence alone;
  PolicyErrors errors;
};

class ErrorMeter {
 public:
  ErrorMeter(Engine& engine, const Prompt& passage, std::span<const BranchPlan> plans)
      : engine_(engine),
        passage_(passage),
        full_(engine.start({.kv = plans[0].policy->run_kv()}, nullptr, passage.script.longest())),
        outputs_(engine.backend().allocate(kBlockTokens,
                                           engine.config().query_heads * engine.config().head_dim)),
        of_full_(engine.config().layers.size()) {
    const std::vector<std::vector<float>> by_layer(of_full_.size());
    for (const BranchPlan& plan : plans) {
      followers_.push_back({&plan, start(plan), start(plan), {by_layer, by_layer}});
    }
  }

  std::vector<PolicyErrors> measure(const std::function<void(int)>& on_tokens) && {
    FeedOptions options;
    options.observer = [this](const Observation& seen) { watch(seen); };
    options.on_progress = [&] {
      const int read_by_all = followers_.back().whole.tokens_seen();
      if (on_tokens && read_by_all == full_.tokens_seen()) on_tokens(read_by_all);
    };
    read(passage_.script.context(), options);
    for (Follower& follower : followers_) {
      if (!cuts_once(*follower.plan)) continue;
      const Policy& policy = *follower.plan->policy;
      for (Sequence* sequence : {&follower.whole, &follower.alone}) {
        sequence->cut(policy, engine_.score(*sequence, policy), follower.plan->evictions);
        sequence->begin_answer(policy.kv_format(), /*with_last_token=*/false);
      }
    }
    read(passage_.script.questions()[0], options);

    std::vector<PolicyErrors> errors;
    errors.reserve(followers_.size());
    for (Follower& follower : followers_) errors.push_back(std::move(follower.errors));
    return errors;
  }

 private:
  // With no cut, the whole passage is the answer, as it is in a perplexity.
  Sequence start(const BranchPlan& plan) {
    Sequence sequence =
        engine_.start(plan.policy->cache_spec(), &passage_.metadata, full_.length());
    sequence.gather_votes(plan.votes);
    if (plan.streams) sequence.stream(*plan.policy, plan.evictions);
    if (!cuts_once(plan))
      sequence.begin_answer(plan.policy->kv_format(), /*with_last_token=*/false);
    return sequence;
  }

  void read(std::span<const int> tokens, const FeedOptions& options) {
    std::vector<Sequence*> sequences = {&full_};
    for (Follower& follower : followers_) sequences.push_back(&follower.whole);
    // No token's likelihood is wanted, so any targets will do.
    const auto predictions = engine_.compare(sequences, tokens, tokens, options);
    for (size_t index = 0; index < followers_.size(); ++index) {
      PolicyErrors& errors = followers_[index].errors;
      for (size_t token = 0; token < tokens.size(); ++token) {
        const Prediction& full = predictions[0][token];
        const Prediction& own = predictions[index + 1][token];
        if (!full.finite || !own.finite) throw Error("the logits hold a NaN or an infinity");
        errors.divergence.push_back(std::max(own.divergence, 0.0F));
        errors.same_top.push_back(own.token == full.token ? 1 : 0);
      }
    }
  }

  // `full` takes each block first, so its outputs are there when the others come.
  void watch(const Observation& seen) {
    const Feed& feed = seen.block.front();
    if (feed.sequence == &full_ && seen.stage == LayerStage::kProjected) {
      const Rows outputs = outputs_.first(seen.rows.count);
      alone_outputs_.clear();
      for (Follower& follower : followers_) {
        engine_.attend(seen.layer, {&follower.alone, feed.tokens}, seen.rows, outputs);
        alone_outputs_.push_back(engine_.backend().download(outputs));
      }
    }
    if (seen.stage != LayerStage::kAttended) return;
    const std::vector<float> outputs = engine_.backend().download(seen.rows);
    if (feed.sequence == &full_) of_full_[seen.layer] = outputs;
    for (size_t index = 0; index < followers_.size(); ++index) {
      Follower& follower = followers_[index];
      if (feed.sequence == &full_)
        add_errors(seen.layer, alone_outputs_[index], follower.errors.own);
      if (feed.sequence == &follower.whole) add_errors(seen.layer, outputs, follower.errors.total);
    }
  }

  void add_errors(int layer, const std::vector<float>& outputs,
                  std::vector<std::vector<float>>& errors) const {
    for (size_t at = 0; at < outputs.size(); at += outputs_.width) {
      const VectorSums sums(&of_full_[layer][at], &outputs[at], outputs_.width);
      const double error = sums.distance == 0 ? 0 : sums.distance / sums.first_length;
      if (!std::isfinite(error)) {
        throw Error("the attention outputs of layer {} are 0, or hold a NaN or an infinity", layer);
      }
      errors[layer].push_back(static_cast<float>(error));
    }
  }

  Engine& engine_;
  const Prompt& passage_;
  Sequence full_;
  std::vector<Follower> followers_;
  Buffer outputs_;
  std::vector<std::vector<float>> of_full_;        // [layer]: of the current block.
  std::vector<std::vector<float>> alone_outputs_;  // [follower]: of the current block and layer.
};

}  // namespace

Prompt passage_prompt(std::span<const int> tokens, SampleMetadata metadata, std::string name) {
  const auto middle = tokens.begin() + std::ssize(tokens) / 2;
  return {.name = std::move(name),
          .script = Script::generation({tokens.begin(), middle}, {middle, tokens.end()}, 0),
          .cells = {0},
          .metadata = std::move(metadata)};
}

BranchPlan plan_passage(const ModelConfig& model, const Compression& cell, const Prompt& prompt) {
  return plan_prefills(model, {&cell, 1}, prompt).at(0).branches.at(0);
}

int first_changed_position(const BranchPlan& plan) {
  constexpr int kNever = std::numeric_limits<int>::max();
  const bool is_quantised = plan.policy->kv_format() != plan.policy->run_kv();
  if (cuts_once(plan)) {
    if (plan.policy->cache_spec().kv != plan.policy->run_kv()) return 0;
    return is_quantised || plan.unevicted < plan.at ? plan.at : kNever;
  }
  if (is_quantised) return 0;
  // The token that takes a head over its budget attends before the eviction.
  return plan.streams && plan.unevicted < kNever ? plan.unevicted + 1 : kNever;
}

std::vector<PolicyErrors> measure_policy_errors(Engine& engine, const Prompt& passage,
                                                std::span<const BranchPlan> plans,
                                                const std::function<void(int)>& on_tokens) {
  return ErrorMeter(engine, passage, plans).measure(on_tokens);
}

}  // namespace kvstress
