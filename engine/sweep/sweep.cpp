#include "engine/sweep/sweep.h"

#include <algorithm>

#include "engine/sweep/batch.h"
#include "engine/sweep/estimate.h"
#include "engine/sweep/waves.h"

namespace kvstress {
namespace {

// Batching shares the reading of the weights. It has little left to give once a step has this many
// rows, or once the caches outweigh the weights; and larger batches delay results.
constexpr size_t kEnoughSequences = 24;
constexpr size_t kEnoughSequencesOnGpu = 96;
constexpr int64_t kEnoughScoredTokens = 4096;
constexpr int64_t kEnoughCacheBytes = int64_t{64} << 20;

struct Pending {
  std::vector<Prompt> prompts;
  size_t sequences = 0;
  int64_t tokens = 0;
  int64_t cache_bytes = 0;

  bool is_enough(bool on_gpu) const {
    switch (prompts.front().script.kind()) {
      case RequestKind::kGenerate:
        return sequences >= (on_gpu ? kEnoughSequencesOnGpu : kEnoughSequences);
      case RequestKind::kScore:
        return tokens >= kEnoughScoredTokens;
      case RequestKind::kPerplexity:
        break;
    }
    return true;
  }
};

bool can_share_batch(const Prompt& a, const Prompt& b, const SweepOptions& options) {
  return a.script.kind() == b.script.kind() && a.sampling.repeats == b.sampling.repeats &&
         barred_at_first(a, options) == barred_at_first(b, options);
}

}  // namespace

Sweep::Sweep(Engine& engine, std::vector<Compression> cells, SweepOptions options)
    : engine_(engine), cells_(std::move(cells)), options_(std::move(options)) {
  engine.backend().release_idle_memory();
}

void Sweep::run(const std::function<std::optional<Prompt>()>& next,
                const std::function<void(const Prompt&, std::vector<Outcome>)>& done) {
  const int64_t batch_limit_bytes =
      std::min(options_.cache_limit_bytes, std::max(kEnoughCacheBytes, 2 * engine_.weight_bytes()));
  const bool on_gpu = engine_.backend().free_device_bytes().has_value();
  Pending pending;
  const auto run_pending = [&] {
    if (pending.prompts.empty()) return;
    auto outcomes = Batch(engine_, cells_, options_, pending.prompts).run();
    for (size_t index = 0; index < outcomes.size(); ++index) {
      done(pending.prompts[index], std::move(outcomes[index]));
    }
    pending = {};
  };

  while (std::optional<Prompt> prompt = next()) {
    const Cost estimate = estimate_sweep(engine_.config(), cells_, *prompt);
    if (!pending.prompts.empty() &&
        (!can_share_batch(*prompt, pending.prompts.front(), options_) ||
         pending.cache_bytes + estimate.cache_bytes > batch_limit_bytes)) {
      run_pending();
    }
    if (estimate.cache_bytes > options_.cache_limit_bytes) {
      done(*prompt, run_one(*prompt));
      continue;
    }
    pending.sequences += prompt->cells.size();
    pending.tokens += estimate.tokens;
    pending.cache_bytes += estimate.cache_bytes;
    pending.prompts.push_back(std::move(*prompt));
    if (pending.is_enough(on_gpu) || pending.cache_bytes >= batch_limit_bytes) run_pending();
  }
  run_pending();
}

std::vector<Outcome> Sweep::run_one(const Prompt& prompt) {
  std::vector<Outcome> outcomes(prompt.cells.size() * prompt.sampling.repeats);
  const std::vector<Prompt> parts =
      split_to_fit(engine_.config(), cells_, prompt, options_.cache_limit_bytes);
  for (const Prompt& part : parts) {
    if (parts.size() > 1) engine_.backend().release_idle_memory();
    const WavePlan plan = plan_waves(engine_.config(), cells_, part, options_.cache_limit_bytes);
    auto of_part = Batch(engine_, cells_, options_, {&part, 1}).run(plan.waves);
    for (Outcome& outcome : of_part[0]) {
      const auto place = std::ranges::find(prompt.cells, outcome.cell) - prompt.cells.begin();
      outcomes[outcome.repeat * prompt.cells.size() + place] = std::move(outcome);
    }
  }
  if (parts.size() > 1) engine_.backend().release_idle_memory();
  return outcomes;
}

}  // namespace kvstress
