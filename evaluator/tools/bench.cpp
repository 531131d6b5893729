#include "evaluator/tools/bench.h"

#include <algorithm>
#include <numeric>

#include "common/error.h"
#include "common/lists.h"
#include "common/resources.h"
#include "common/rng.h"
#include "common/timing.h"
#include "engine/sweep/estimate.h"
#include "engine/sweep/sweep.h"
#include "evaluator/plan/model_source.h"
#include "evaluator/runners/engine/cells.h"
#include "evaluator/runners/engine/machine.h"
#include "evaluator/runners/engine/metadata.h"
#include "evaluator/tools/serving_trial.h"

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

}  // namespace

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
