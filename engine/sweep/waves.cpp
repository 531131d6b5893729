#include "engine/sweep/waves.h"

#include <algorithm>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "engine/sweep/cost_model.h"

namespace kvstress {
namespace {

// A fork counts in full, since on a GPU it copies a whole head as soon as it writes to it.
struct BranchBytes {
  int64_t own = 0;      // Its sequences, until its wave ends.
  int64_t trunk = 0;    // The shared pass where the branch leaves it, with the policy's scores.
  int64_t leaving = 0;  // All but `own`, while it leaves.
};

int most_ballots(const BranchPlan& plan) {
  int ballots = 0;
  for (const VoteSchedule& votes : plan.votes) ballots = std::max(ballots, votes.most_ballots());
  return ballots;
}

// Where shares are uneven, each head may end in a page that it hardly uses.
int spare_slots(const BranchPlan& plan) {
  const bool is_uneven =
      plan.budget && (plan.unevicted < *plan.budget || plan.policy->sharing().heads_compete());
  return is_uneven ? kPageSlots : 0;
}

// How many sequences a cell has at a time. Repeats start from one that waits. Grading takes a fork
// along `full`'s reply; and another along the answer, once any reply of the cell's own has ended.
int sequences_of(const Prompt& prompt, const BranchPlan& plan, bool has_replies = false) {
  const int waiting = int{prompt.sampling.repeats > 1};
  if (!prompt.grading.is_on()) return 1 + waiting;
  const int along_answer = int{!prompt.answer.empty()};
  if (has_replies) return 1 + along_answer + waiting;
  return 2 + (prompt.grading.decodes || plan.is_reference ? 0 : along_answer) + waiting;
}

// Of a stream. Layers differ in their budgets, their windows and their number types.
int64_t largest_layer_bytes(const CostModel& cost, const BranchPlan& plan,
                            const CacheSpec& cache_spec, int end) {
  int64_t largest = 0;
  for (int layer = 0; layer < cost.layers(); ++layer) {
    const int entries = std::min(end - 1, plan.evictions[layer].budget) + 1;
    largest = std::max(largest, cost.layer_bytes(layer, cache_spec, entries, end));
  }
  return largest;
}

int64_t own_bytes(const CostModel& cost, const Prompt& prompt, const Prefill& prefill,
                  const BranchPlan& plan, int sequences) {
  const Policy& policy = *plan.policy;
  const int read = static_cast<int>(prefill.tokens.size());
  const int ballots = plan.streams ? most_ballots(plan) : 0;
  const CacheSpec reading = plan.streams ? plan.cache_spec() : plan.cache_spec().after_cut();
  CacheSpec answering = reading;
  answering.kv = policy.kv_format();
  const bool keeps_logits = prompt.grading.is_on() || prompt.sampling.is_on();
  const int64_t beside_cache =
      cost.model().state_bytes() + (keeps_logits ? int64_t{4} * cost.model().vocab_size : 0);

  const std::vector<Tail> tails = tails_of(prompt.script, prefill);
  int64_t bytes = 0;
  int64_t of_one = 0;
  for (const Tail& tail : tails) {
    const int end = read + tail.reach;
    const int entries = entries_held(plan, end).most + spare_slots(plan);
    const int64_t rest = beside_cache + cost.editing_bytes(policy, end);
    of_one = cost.bytes(answering, entries, end, ballots);
    bytes += sequences * (of_one + rest);
    if (tail.has_saved_copy) bytes += cost.bytes(reading, entries, end, ballots) + rest;
  }
  if (answering.kv != reading.kv) {
    // A cache that is quantised only for the answer stands in both types for a moment.
    const int asked =
        read + (prompt.script.history() == History::kContextOnly ? tails[0].reach : 0);
    bytes += cost.bytes({.kv = reading.kv}, entries_held(plan, asked).most, 0);
  }
  if (!plan.streams || policy.keeps_all_entries()) return bytes;
  // A back end that evicts by itself rebuilds a layer of every sequence at once.
  if (policy.scorer().rolling_score())
    bytes += 2 * largest_layer_bytes(cost, plan, answering, read + tails.back().reach);
  if (plan.at <= plan.unevicted) return bytes;
  // It holds a whole prompt until its next token, and a saved copy does so for good.
  const int64_t whole = cost.bytes(reading, plan.at + 1, plan.at + 1, ballots);
  return bytes + (plan.at < read ? std::max<int64_t>(0, whole - of_one) : whole);
}

// `waiting` are the branches that have not left yet, and the first of them leaves now.
BranchBytes branch_bytes(const CostModel& cost, const Prompt& prompt, const Prefill& prefill,
                         std::span<const BranchPlan> waiting) {
  const BranchPlan& plan = waiting.front();
  const bool runs_to_end = prompt.script.kind() == RequestKind::kPerplexity;
  const int tokens = runs_to_end ? static_cast<int>(prefill.tokens.size()) : plan.at;
  int ballots = 0;
  bool has_other_ballots = false;
  for (const BranchPlan& other : waiting) {
    if (other.votes.empty() || other.at - other.votes[0].voting.history > plan.at) continue;
    ballots += most_ballots(other);
    has_other_ballots |= !other.shares_scores_with(plan);
  }
  BranchBytes bytes{.own = own_bytes(cost, prompt, prefill, plan, sequences_of(prompt, plan)),
                    .trunk = cost.bytes(prefill.cache_spec, tokens, tokens, ballots)};
  const int64_t entries_bytes = cost.bytes({.kv = prefill.cache_spec.kv}, tokens, tokens);
  if (!plan.cuts()) {
    const bool takes_over = waiting.size() == 1 && plan.at == tokens;
    bytes.leaving = bytes.trunk - (takes_over ? entries_bytes : 0);
    return bytes;
  }

  const ModelConfig& model = cost.model();
  // Two stages of them, and those that a policy has adjusted to the budget.
  bytes.trunk += int64_t{3 * sizeof(float)} * cost.layers() * model.kv_heads * plan.at;
  // The fork has the policy's state until it is cut. It also has entries of its own if it must drop
  // the votes of others, which lie among them.
  CacheSpec cache_spec = plan.cache_spec();
  int64_t of_fork = cost.bytes(cache_spec, tokens, tokens, most_ballots(plan)) -
                    (has_other_ballots ? 0 : entries_bytes);
  if (const int extra = extra_pass_tokens(prompt, plan); extra > 0) {
    cache_spec.keeps_hidden = true;
    of_fork = cost.bytes(cache_spec, tokens + extra, tokens + extra) +
              int64_t{sizeof(float)} * cost.layers() * model.query_heads * extra;
  }
  bytes.leaving = bytes.trunk + of_fork;
  return bytes;
}

class WavePlanner {
 public:
  WavePlanner(const ModelConfig& model, std::span<const Compression> cells, const Prompt& prompt) {
    const CostModel cost(model);
    for (const Prefill& prefill : plan_prefills(model, cells, prompt)) {
      std::vector<BranchBytes>& branches = prefills_.emplace_back();
      for (std::span rest = prefill.branches; !rest.empty(); rest = rest.subspan(1)) {
        branches.push_back(branch_bytes(cost, prompt, prefill, rest));
        if (!rest[0].is_reference) continue;
        known_reference_bytes_ = own_bytes(cost, prompt, prefill, rest[0],
                                           sequences_of(prompt, rest[0], /*has_replies=*/true));
      }
      all_.push_back(branches.size());
    }
  }

  WavePlan plan(int64_t limit_bytes) const {
    WavePlan plan;
    Wave before(all_.size());
    do {
      Wave wave = all_;
      if (before != all_ && bytes(before, all_) > limit_bytes) {
        wave = with_one_more(before);
        while (wave != all_ && bytes(before, with_one_more(wave)) <= limit_bytes)
          wave = with_one_more(wave);
      }
      plan.peak_bytes = std::max(plan.peak_bytes, bytes(before, wave));
      plan.waves.push_back(before = wave);
    } while (before != all_);
    return plan;
  }

 private:
  Wave with_one_more(Wave wave) const {
    Wave others = all_;
    if (known_reference_bytes_) --others[0];
    if (wave != others) ++*std::ranges::mismatch(wave, others).in1;
    return wave == others ? all_ : wave;
  }

  // The prefills of a wave are read side by side, so their peaks add up.
  int64_t bytes(const Wave& before, const Wave& after) const {
    const bool is_only_wave = after == all_ && before == Wave(all_.size());
    int64_t total = 0;
    for (size_t index = 0; index < prefills_.size(); ++index) {
      const std::vector<BranchBytes>& branches = prefills_[index];
      const bool lends_reference = index == 0 && known_reference_bytes_ && !is_only_wave;
      int64_t held = 0;
      int64_t peak = 0;
      for (size_t branch = before[index]; branch < after[index]; ++branch) {
        const bool is_known = lends_reference && branch + 1 == branches.size();
        held += is_known ? *known_reference_bytes_ : branches[branch].own;
        peak = std::max(peak, held + branches[branch].leaving);
      }
      if (after[index] < branches.size()) {
        const bool is_at_reference = lends_reference && after[index] + 1 == branches.size();
        if (lends_reference) held += *known_reference_bytes_;
        if (is_at_reference) {
          held += branches.back().trunk;
        } else if (after[index] > 0) {
          held += branches[after[index] - 1].trunk;
        }
      }
      total += std::max(peak, held);
    }
    return total;
  }

  std::vector<std::vector<BranchBytes>> prefills_;
  Wave all_;
  // With grading. Where there are several waves, `full` gives its replies before the first.
  std::optional<int64_t> known_reference_bytes_;
};

// No cell is graded without `full` beside it.
std::vector<int> alone(const Prompt& prompt, int cell) {
  std::vector<int> cells = {cell};
  if (prompt.grading.is_on()) add_new(cells, prompt.reference);
  return cells;
}

}  // namespace

WavePlan plan_waves(const ModelConfig& model, std::span<const Compression> cells,
                    const Prompt& prompt, int64_t limit_bytes) {
  if (prompt.cells.empty()) return {};
  const bool has_one_wave = prompt.script.kind() == RequestKind::kPerplexity;
  WavePlan plan = WavePlanner(model, cells, prompt).plan(has_one_wave ? INT64_MAX : limit_bytes);
  for (const int cell : prompt.cells) {
    // Presses run one by one, after the sweep has let go of its caches.
    const Policy& policy = *cells[cell].policy;
    if (!policy.is_press()) continue;
    const int tokens = prompt.script.longest();
    plan.peak_bytes =
        std::max(plan.peak_bytes, CostModel(model).bytes({.kv = policy.run_kv()}, tokens, tokens));
  }
  return plan;
}

std::vector<Prompt> split_to_fit(const ModelConfig& model, std::span<const Compression> cells,
                                 const Prompt& prompt, int64_t limit_bytes) {
  const auto peak_bytes = [&](const Prompt& part) {
    return plan_waves(model, cells, part, limit_bytes).peak_bytes;
  };
  if (peak_bytes(prompt) <= limit_bytes) return {prompt};
  std::vector<Prompt> parts;
  for (const int cell : prompt.cells) {
    if (!parts.empty()) {
      if (holds(parts.back().cells, cell)) continue;
      parts.back().cells.push_back(cell);
      if (peak_bytes(parts.back()) <= limit_bytes) continue;
      parts.back().cells.pop_back();
    }
    parts.emplace_back(prompt).cells = alone(prompt, cell);
    const int64_t bytes = peak_bytes(parts.back());
    if (bytes <= limit_bytes) continue;
    throw Error(
        "{}: the cache under {} needs {}, and the memory limit leaves {}; raise "
        "--memory-limit or shorten the prompt",
        prompt.name, cells[cell].policy->spec(), format_bytes(static_cast<double>(bytes)),
        format_bytes(static_cast<double>(limit_bytes)));
  }
  return parts;
}

int64_t least_cache_bytes(const ModelConfig& model, std::span<const Compression> cells,
                          const Prompt& prompt) {
  int64_t least = 0;
  Prompt part = prompt;
  for (const int cell : prompt.cells) {
    part.cells = alone(prompt, cell);
    least = std::max(least, plan_waves(model, cells, part, 0).peak_bytes);
  }
  return std::min(least, plan_waves(model, cells, prompt, 0).peak_bytes);
}

}  // namespace kvstress
