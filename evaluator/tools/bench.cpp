#include "evaluator/tools/bench.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "common/error.h"
#include "common/lists.h"
#include "common/resources.h"
#include "common/rng.h"
#include "engine/sweep/estimate.h"
#include "engine/sweep/sweep.h"
#include "evaluator/plan/model_source.h"
#include "evaluator/runners/engine/cells.h"
#include "evaluator/runners/engine/machine.h"
#include "evaluator/runners/engine/metadata.h"
#include "evaluator/statistics/distributions.h"

namespace kvstress {
namespace {

constexpr int kQuestionTokens = 16;

// `full` comes first.
std::vector<Compression> cells_of(RunConfig config, NumberType weights) {
  resolve_policies(config);
  const PolicyDefaults defaults = defaults_of(config, weights);
  const Grid& grid = config.grids.front();
  std::vector<Compression> cells = {{std::make_shared<const Policy>(kFullPolicy, defaults)}};
  for (const std::string& spec : grid.policies) {
    if (spec == kFullPolicy) continue;
    const std::vector<Compression> own =
        compressions_of(std::make_shared<const Policy>(spec, defaults), grid);
    cells.insert(cells.end(), own.begin(), own.end());
  }
  return cells;
}

void leave_out_inapplicable(std::vector<Compression>& cells, const ModelConfig& model,
                            const Backend& backend,
                            const std::function<void(std::string_view)>& notice) {
  std::vector<std::string> refusals;
  std::erase_if(cells, [&](const Compression& cell) {
    std::optional<std::string> reason = why_not(cell, model);
    if (!reason) reason = cell.policy->why_not(backend);
    if (!reason) return false;
    add_new(refusals, fmt::format("{} does not apply{}: {}", cell.policy->spec(),
                                  cell.budget ? " in " + to_string(cell.regime) : "", *reason));
    return true;
  });
  for (const std::string& refusal : refusals) notice(refusal);
}

Prompt random_prompt(const BenchRequest& request, const ModelConfig& model, int length,
                     size_t cells) {
  const int least = request.new_tokens + kQuestionTokens + 1;
  if (length < least) throw Error("length {} is too short; the least is {}", length, least);
  Rng rng(length);
  std::vector<int> context(length - least + 1);
  std::vector<int> question(kQuestionTokens);
  for (int& id : context) id = rng.between(0, model.vocab_size - 1);
  for (int& id : question) id = rng.between(0, model.vocab_size - 1);
  Prompt prompt{.name = fmt::format("length {}", length),
                .script = Script::generation(context, question, request.new_tokens),
                .cells = std::vector<int>(cells)};
  std::iota(prompt.cells.begin(), prompt.cells.end(), 0);
  return prompt;
}

SampleMetadata metadata_for(std::span<const Compression> cells, ModelSource& source) {
  const MetadataRequest metadata_request = metadata_request_of(cells);
  if (!metadata_request.tokenizer) return {};
  FillerSource built_in;
  return MetadataBuilder(open_prompt_format(source, ChatMode::kOff, false), built_in,
                         metadata_request, 0)
      .metadata_of(0, {}, {});
}

struct OpenModel {
  ModelConfig config;
  ModelWeights weights;
};

OpenModel open_for(const BenchRequest& request, ModelSource& source, const Execution& execution) {
  const ModelConfig config = load_config(source, execution);
  if (!request.random_weights) return {config, open_weights(source, config, execution)};
  if (config.borrowed) throw Error("--random-weights needs --engine native");
  return {config, random_model_weights(config, config.stated_type, 0)};
}

std::vector<ServingFigures> time_cell(const BenchRequest& request, Engine& engine,
                                      const MemoryPlan& memory, const Compression& cell,
                                      Prompt prompt) {
  prompt.cells = {0};
  // Pages that the cell before has let go may not serve this one, and would pass the memory limit.
  // Each cell thus also pays for touching fresh memory, and not only the first.
  engine.backend().release_idle_memory();
  ServingTrial trial(engine, cell, prompt, request.repeats);
  const auto decode = [&](int batch) {
    // The batch is copied from one more sequence.
    memory.require(trial.memory().peak_bytes(batch + 1) - engine.weight_bytes(),
                   fmt::format("a batch of {} at {}", batch, prompt.name));
    return trial.decode(batch);
  };
  std::vector<ServingFigures> timed;
  for (const int batch : request.batches) timed.push_back(decode(batch));
  if (request.fit_bytes) {
    const auto batch = static_cast<int>(
        std::min<int64_t>(trial.memory().largest_batch(*request.fit_bytes), INT32_MAX));
    timed.push_back(batch > 0 ? decode(batch) : trial.decode(0));
    timed.back().largest = true;
  }
  for (ServingFigures& figures : timed) {
    figures.kind = cell.policy->kind();
    // Its work is part of attention, and is not timed apart.
    if (cell.policy->keeps_all_entries()) figures.policy_share.reset();
  }
  return timed;
}

// The seconds that `work` takes.
double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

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

BenchResult run_bench(const BenchRequest& request,
                      const std::function<void(std::string_view)>& notice) {
  if (request.as_sweep && (request.batches != std::vector{1} || request.fit_bytes)) {
    throw Error("--sweep times one sample through all cells, so it takes no --batch or --fit");
  }
  require_one_grid(request.config, "bench");
  const Grid& grid = request.config.grids.front();
  // They are checked before any download, and made again once the weights' type is known.
  std::vector<Compression> cells = cells_of(request.config, NumberType::kF32);
  RunConfig config = request.config;
  if (request.random_weights && config.execution.engine == EngineKind::kAuto)
    config.execution.engine = EngineKind::kNative;
  const Execution execution = choose_engine(config, notice);
  std::unique_ptr<Backend> backend = make_backend(execution, notice);
  for (const Compression& cell : cells) require_cache_type(*backend, *cell.policy);
  ModelSource source(request.config.model);
  const OpenModel model = open_for(request, source, execution);
  notice_idle_precision(*backend, model.weights, notice);
  cells = cells_of(request.config, request.random_weights ? model.config.stated_type
                                                          : weights_type(source, model.config));
  leave_out_inapplicable(cells, model.config, *backend, notice);
  const int longest = *std::max_element(grid.lengths.begin(), grid.lengths.end());
  const std::optional<std::string> beyond =
      check_window(fmt::format("length {}", longest), longest, model.config, source.name(),
                   request.config.beyond_window);
  if (beyond) notice(*beyond);
  const MemoryPlan memory =
      plan_memory(execution, *backend, model.config, weight_bytes(model.weights), longest);
  const SampleMetadata metadata = metadata_for(cells, source);
  std::vector<Prompt> prompts;
  for (const int length : grid.lengths) {
    Prompt& prompt =
        prompts.emplace_back(random_prompt(request, model.config, length, cells.size()));
    prompt.metadata = metadata;
    const int64_t one_sequence = estimate_sweep(model.config, cells, prompt).least_cache_bytes;
    memory.require(one_sequence, prompt.name);
    if (!request.fit_bytes) continue;
    memory.require(*request.fit_bytes - memory.weight_bytes + one_sequence,
                   "the batch of --fit, which is really run,");
  }

  Engine engine(model.config, model.weights, std::move(backend));
  BenchResult result{.model = source.name() + (request.random_weights ? " (random weights)" : ""),
                     .kv = cells[0].policy->kv(),
                     .device = engine.backend().device(),
                     .simd = describe_arithmetic(engine.backend(), execution),
                     .threads = engine.backend().threads(),
                     .new_tokens = request.new_tokens,
                     .repeats = request.repeats,
                     .weight_bytes = engine.weight_bytes(),
                     .fit_bytes = request.fit_bytes};
  for (size_t index = 0; index < prompts.size(); ++index) {
    const int length = grid.lengths[index];
    if (request.as_sweep) {
      notice(fmt::format("Timing a sweep of {} cells at length {}", cells.size(), length));
      Sweep sweep(engine, cells, {.cache_limit_bytes = memory.cache_limit_bytes()});
      std::vector<double> seconds(request.repeats);
      for (double& one : seconds) one = seconds_of([&] { sweep.run_one(prompts[index]); });
      result.sweeps.push_back({length, static_cast<int>(cells.size()), median_interval(seconds)});
      continue;
    }
    for (const Compression& cell : cells) {
      notice(fmt::format(
          "Timing {}{} at length {}", cell.policy->spec(),
          cell.budget ? " " + cell.budget->text() + " " + to_string(cell.regime) : "", length));
      CellKey key = key_of(cell);
      key.length = length;
      for (const ServingFigures& figures : time_cell(request, engine, memory, cell, prompts[index]))
        result.cells.emplace_back(figures).key = key;
    }
  }
  result.peak_resident_bytes = peak_resident_bytes();
  return result;
}

}  // namespace kvstress
