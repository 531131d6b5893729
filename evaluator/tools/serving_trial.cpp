#include "evaluator/tools/serving_trial.h"

#include <algorithm>

#include "common/timing.h"
#include "evaluator/statistics/distributions.h"

namespace kvstress {

Interval median_interval(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  const auto n = static_cast<int>(values.size());
  Interval interval{(values[(n - 1) / 2] + values[n / 2]) / 2, -kInfinity, kInfinity};
  for (int below = 0; fair_coin_cdf(below, n) <= kTail; ++below) {
    interval.low = values[below];
    interval.high = values[n - 1 - below];
  }
  return interval;
}

ServingTrial::ServingTrial(Engine& engine, const Compression& cell, const Prompt& prompt,
                           int repeats)
    : engine_(engine),
      metadata_(prompt.metadata),
      steps_(prompt.script.max_new_tokens() - 1),
      repeats_(repeats) {
  const Prefill prefill = plan_prefills(engine.config(), {&cell, 1}, prompt).front();
  budget_entries_ = prefill.branches.front().budget;
  reading_ = repeated([&] { return read_prompt(prefill); });

  // What a reply adds to the cache does not depend on its tokens, so they can go in as one block.
  Sequence finished = after_prompt_->fork();
  const std::vector<int> reply(steps_);
  // In `decoding`, though, the peak is the prompt's, and the most that the reply takes is wanted.
  const bool is_stepwise = cell.budget && cell.regime == Regime::kDecoding;
  int64_t most_in_reply = finished.usage().allocated_bytes;
  for (int fed = 0; fed < steps_; fed += is_stepwise ? 1 : steps_) {
    const Feed feed{&finished, std::span(reply).first(is_stepwise ? 1 : steps_)};
    engine.feed({&feed, 1});
    most_in_reply = std::max(is_stepwise ? most_in_reply : 0, finished.usage().allocated_bytes);
  }
  const CacheUsage usage = finished.usage();
  memory_.weight_bytes = engine.weight_bytes();
  memory_.peak_cache_bytes = usage.peak_bytes + usage.peak_policy_bytes;
  const bool holds_its_peak = prefill.branches[0].streams && !is_stepwise &&
                              prefill.cache_spec.kv == cell.policy->kv_format();
  memory_.decoding_cache_bytes = holds_its_peak ? memory_.peak_cache_bytes : most_in_reply;
}

ServingTrial::Timings ServingTrial::repeated(const std::function<Timing()>& measure) const {
  std::vector<double> seconds;
  std::vector<double> policy_seconds;
  for (int repeat = 0; repeat < repeats_; ++repeat) {
    const Timing timing = measure();
    seconds.push_back(timing.seconds);
    policy_seconds.push_back(timing.policy_seconds);
  }
  return {median_interval(seconds), median_interval(policy_seconds).value};
}

// The sweep's plan, on one sequence: its forks would add copies that a server does not make.
ServingTrial::Timing ServingTrial::read_prompt(const Prefill& prefill) {
  const BranchPlan& plan = prefill.branches.front();
  const std::span<const int> tokens = prefill.tokens;
  const auto read = [&](size_t end) {
    const auto part = tokens.first(end).subspan(after_prompt_->tokens_seen());
    const Feed feed{&*after_prompt_, part, end == tokens.size() && !part.empty() ? 1 : 0};
    const auto predictions = engine_.feed({&feed, 1});
    if (feed.predictions > 0) first_token_ = predictions[0][0].token;
  };
  Timing timing{.policy_seconds = -engine_.eviction_seconds()};
  after_prompt_.reset();
  timing.seconds = seconds_of([&] {
    after_prompt_ = engine_.start(prefill.cache_spec, &metadata_,
                                  static_cast<int>(prefill.tokens.size()) + steps_);
    after_prompt_->gather_votes(plan.votes);
    if (plan.streams) {
      if (plan.at > plan.unevicted || plan.policy->keeps_all_entries()) read(plan.at);
      after_prompt_->stream(*plan.policy, plan.evictions);
    } else if (plan.budget) {
      read(plan.at);
      timing.policy_seconds += seconds_of([&] {
        after_prompt_->cut(*plan.policy, engine_.score(*after_prompt_, *plan.policy),
                           plan.evictions);
      });
    }
    read(tokens.size());
    after_prompt_->begin_answer(plan.policy->kv_format(), /*with_last_token=*/true);
  });
  timing.policy_seconds += engine_.eviction_seconds();
  return timing;
}

ServingTrial::Timing ServingTrial::decode_once(int batch) {
  // Copies of one prompt, but each in memory of its own, so that none is read from another's pages.
  std::vector<Sequence> sequences;
  for (int index = 0; index < batch; ++index)
    sequences.emplace_back(after_prompt_->fork()).unshare();
  std::vector<int> tokens(batch, first_token_);
  std::vector<Feed> feeds(batch);
  for (int index = 0; index < batch; ++index)
    feeds[index] = {&sequences[index], {&tokens[index], 1}, 1};
  // A GPU has only queued the copies. Reading from one waits for them, before the clock starts.
  sequences.back().cache(0).held_positions(0);

  Timing timing{.policy_seconds = -engine_.eviction_seconds()};
  timing.seconds = seconds_of([&] {
    for (int step = 0; step < steps_; ++step) {
      const auto predictions = engine_.feed(feeds);
      for (int index = 0; index < batch; ++index) tokens[index] = predictions[index][0].token;
    }
  });
  timing.policy_seconds += engine_.eviction_seconds();
  read_bytes_ = sequences[0].usage().read_bytes;
  return timing;
}

ServingFigures ServingTrial::decode(int batch) {
  if (batch == 0)
    return {.budget_entries = budget_entries_, .batch = 0, .peak_bytes = memory_.peak_bytes(1)};
  const Timings decoding = repeated([&] { return decode_once(batch); });
  const double policy_share = (reading_.policy_seconds + decoding.policy_seconds / batch) /
                              (reading_.seconds.value + decoding.seconds.value / batch);
  const Interval& reply = decoding.seconds;
  return {
      .budget_entries = budget_entries_,
      .batch = batch,
      .first_token_seconds = reading_.seconds,
      .step_seconds = Interval{reply.value / steps_, reply.low / steps_, reply.high / steps_},
      .policy_share =
          engine_.backend().device() == "cpu" ? std::optional(policy_share) : std::nullopt,
      .peak_bytes = memory_.peak_bytes(batch),
      .read_bytes = read_bytes_,
  };
}

}  // namespace kvstress
