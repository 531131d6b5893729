#include "evaluator/runners/engine/engine_runner.h"

#include <cassert>
#include <deque>
#include <set>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "engine/sweep/byte_budget.h"
#include "evaluator/plan/manifest.h"
#include "evaluator/runners/engine/cells.h"
#include "evaluator/runners/engine/engine_flags.h"
#include "records/references.h"
#include "tasks/metrics/graded.h"
#include "tasks/thinking.h"

namespace kvstress {
namespace {

void check_vocabulary(const Sample& sample, const ModelConfig& model, const std::string& name) {
  for (const Script& script : sample.scripts) {
    for (const Step& step : script.steps) {
      const auto id =
          std::ranges::find_if(step.tokens, [&](int one) { return one >= model.vocab_size; });
      if (id == step.tokens.end()) continue;
      throw Error(
          "{}: the tokenizer gives the id {}, but config.json has a vocab_size of {}; use the "
          "tokenizer that the model was trained with",
          name, *id, model.vocab_size);
    }
  }
}

// A press keeps its entries in the type that the model computes in. So must `full`, or the press
// would be charged for the difference.
void match_presses(RunConfig& config, const ModelConfig& model) {
  if (!has_press(config) || !model.borrowed) return;
  const std::string_view type = name_of(model.borrowed->compute_type);
  if (config.kv.empty()) config.kv = type;
  if (config.kv == type) return;
  throw Error(
      "a press keeps its cache in {0}, as the model computes, but this run's is {1}; give --kv {0} "
      "to a new run, or change --precision",
      type, config.kv);
}

// kvpress leaves sliding-window layers alone only in the multimodal Gemma 3.
bool slides_under_press(const ModelConfig& model, int tokens) {
  return model.model_type != "gemma3" &&
         std::ranges::any_of(model.layers, [&](const LayerConfig& layer) {
           return layer.window && *layer.window < tokens;
         });
}

// For items of their own lengths, this is the most among a few of them.
int longest_tokens(const TaskSet& set) {
  constexpr int64_t kSamplesRead = 24;
  if (set.length) return *set.length;
  const int64_t count = std::min<int64_t>(kSamplesRead, set.samples->size());
  int longest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Sample sample = set.samples->sample(static_cast<int>(i * set.samples->size() / count));
    for (const Script& script : sample.scripts) longest = std::max(longest, script.longest());
  }
  return longest;
}

// A probe's samples are all alike. In data, an item without its answer gets a warning instead.
bool may_have_needles(const TaskSet& set) {
  return set.task->kind() == RequestKind::kGenerate &&
         (!is_probe(set.name) || has_needle(set.setup.format->tokenizer(), set.samples->sample(0)));
}

std::vector<Reply> replies_of(const PromptFormat& format, const Sample& sample,
                              const Outcome& outcome) {
  std::vector<Reply> replies;
  replies.reserve(outcome.reply_starts.size());
  for (int turn = 0; turn < std::ssize(outcome.reply_starts); ++turn) {
    std::vector<int> written(outcome.reply(turn).begin(), outcome.reply(turn).end());
    const bool is_last = turn + 1 == std::ssize(outcome.reply_starts);
    const int start = outcome.reply_starts[turn];
    if (const auto& prefix = outcome.answer_prefix;
        is_last && prefix && prefix->end - start <= std::ssize(written))
      written.erase(written.begin() + prefix->begin - start, written.begin() + prefix->end - start);
    ReplyForm form = reply_form(sample, format.tokenizer());
    form.starts_in_thoughts &= is_last || !outcome.thought_tokens;
    replies.push_back(
        parse_reply(decode_reply(format.tokenizer(), written, format.stop_ids()), form));
  }
  return replies;
}

// The whole reply is read only once its end holds a stop string, so that a long one stays cheap.
bool has_met_stop_string(const Tokenizer& tokenizer, const ReplyForm& form,
                         std::span<const int> ids) {
  constexpr size_t kSpareTokens = 8;  // Special ones spell nothing.
  const size_t longest = std::ranges::max(form.stop_strings, {}, &std::string::size).size();
  const std::string end =
      decode_reply(tokenizer, ids.last(std::min(ids.size(), longest + kSpareTokens)), {});
  return cut_at_stop(end, form.stop_strings).size() < end.size() &&
         parse_reply(decode_reply(tokenizer, ids, {}), form).met_stop_string;
}

// Whether the tokens that `full` would have predicted too are the whole answer, or a right one.
bool answered_before_compression(const TaskSet& set, const Sample& sample, const Outcome& outcome,
                                 const Response& whole) {
  if (outcome.before_compression == 0) return false;
  Outcome so_far{.output_ids = outcome.output_ids, .reply_starts = outcome.reply_starts};
  so_far.thought_tokens = outcome.thought_tokens;
  so_far.answer_prefix = outcome.answer_prefix;
  so_far.output_ids.resize(outcome.reply_starts.back() + outcome.before_compression);
  const Response beginning = response_to(replies_of(*set.setup.format, sample, so_far));
  const std::string_view answer = trim(beginning.text);
  return so_far.output_ids == outcome.output_ids ||
         (!answer.empty() && answer == trim(whole.text)) ||
         set.samples->score(sample, {&beginning, 1}).at(0).value == 1;
}

// There is an outcome for each of the sample's scripts. With grading, `full` is that of the first.
Answer answer_of(const Jobs& jobs, const Job& job, const Policy& policy,
                 std::span<const Outcome> outcomes, const Outcome* full) {
  const PromptFormat& format = *jobs.set.setup.format;
  Answer answer = jobs.blank_answer(job, outcomes[0].cell);
  answer.repeat = outcomes[0].repeat;
  SampleRecord& record = answer.record;
  record.thought_tokens = outcomes[0].thought_tokens;
  if (record.thought_tokens == 0)
    record.warnings.emplace_back("the model did not think, so it had no answer prefix");
  if (!policy.is_press())
    record.needle_survival = survival_of(asked_needles(job.sample), outcomes[0].needles);
  const bool has_reply = jobs.set.grading.decodes || record.cell.is_full();
  for (const Outcome& outcome : outcomes) {
    add_outcome(record, outcome);
    Response& response = answer.add_response(has_reply ? replies_of(format, job.sample, outcome)
                                                       : std::vector<Reply>());
    response.choices = outcome.choices;
    response.tokens = outcome.tokens;
    response.answer_tokens = outcome.answer_tokens;
  }
  if (jobs.set.grading.follows_reply) {
    record.parting = parting_of(format.tokenizer(), full->output_ids, record.output_ids);
    answer.responses[0].is_same_reply = !record.parting;
  }
  if (!has_reply) {
    record.output_ids.clear();
    record.hit_cap = false;
  }
  record.cache->number_type = policy.kv();
  if (policy.is_press()) record.evicted_by_ties.reset();
  if (policy.metadata_request().answers && !has_needle(format.tokenizer(), job.sample)) {
    record.warnings.emplace_back(
        "the context does not hold the answer, so the oracle marked nothing");
  }
  record.answered_before_compression =
      jobs.set.grading.decodes && !jobs.set.metrics[0].is_graded
          ? answered_before_compression(jobs.set, job.sample, outcomes[0], answer.responses[0])
          : std::ranges::all_of(outcomes[0].tokens, &TokenScore::before_compression);
  return answer;
}

// A scale needs only its order of magnitude, and each of these samples is read once more.
constexpr int kFloorSamples = 4;

// A `full` that is quantised itself has no floor: its distance from 16 bits is no mere rounding.
std::string floor_policy(std::string_view kv) {
  if (kv == "f16") return "full:kv=bf16";
  return kv == "bf16" || kv == "f32" || kv.empty() ? "full:kv=f16" : std::string(kFullPolicy);
}

std::optional<RoundingFloor> floor_of(std::span<const Outcome> outcomes) {
  RoundingFloor floor;
  for (const Outcome& outcome : outcomes) {
    for (const TokenScore& token : outcome.tokens) floor.nats += std::max(token.divergence, 0.0F);
    floor.tokens += std::ssize(outcome.tokens);
  }
  if (floor.tokens == 0) return std::nullopt;
  floor.nats /= static_cast<double>(floor.tokens);
  return floor;
}

// Two cells follow those of the plan, and have no records: `full`, for a job that is graded
// without it, and the one that gives the floor.
int spare_full_cell(const Jobs& jobs) { return static_cast<int>(jobs.planned.cells.size()); }
int floor_cell(const Jobs& jobs) { return spare_full_cell(jobs) + 1; }

int reference_cell(const Jobs& jobs, const Job& job) {
  const auto full =
      std::ranges::find_if(job.cells, [&](int cell) { return jobs.planned.cells[cell].is_full(); });
  return full == job.cells.end() ? spare_full_cell(jobs) : *full;
}

std::vector<int> cells_to_run(const Jobs& jobs, const Job& job, bool has_floor) {
  std::vector<int> cells = job.cells;
  const int reference = reference_cell(jobs, job);
  if (jobs.set.grading.is_on()) add_new(cells, reference);
  if (has_floor && job.index < kFloorSamples && holds(job.cells, reference) &&
      find_named(jobs.set.metrics, kKlDivergence) != nullptr) {
    cells.push_back(floor_cell(jobs));
  }
  return cells;
}

// `outcomes` are those of one repeat: by cell, as in cells_to_run(), and then by script.
std::vector<Answer> answers_of(const Jobs& jobs, const Job& job, std::span<const Compression> cells,
                               std::span<const std::vector<Outcome>> outcomes) {
  const Outcome* full = nullptr;
  for (const std::vector<Outcome>& of_cell : outcomes) {
    if (of_cell[0].cell == reference_cell(jobs, job)) full = of_cell.data();
  }
  return list_of(outcomes.first(job.cells.size()), [&](const std::vector<Outcome>& of_cell) {
    Answer answer = answer_of(jobs, job, *cells[of_cell[0].cell].policy, of_cell, full);
    if (of_cell.data() == full && outcomes.back()[0].cell == floor_cell(jobs))
      answer.record.kl_floor = floor_of(outcomes.back());
    return answer;
  });
}

}  // namespace

// Scripts run one after another, so the cache figures are those of the one that held the most.
void add_outcome(SampleRecord& record, const Outcome& outcome) {
  record.output_ids.insert(record.output_ids.end(), outcome.output_ids.begin(),
                           outcome.output_ids.end());
  for (const ChoiceScore& choice : outcome.choices) {
    record.loglikelihoods.push_back(choice.loglikelihood);
  }
  record.hit_cap |= outcome.hit_cap;
  add_all_new(record.warnings, outcome.warnings);
  record.evicted = record.evicted.value_or(0) + outcome.evicted;
  if (outcome.budget_entries)
    record.evicted_by_ties = record.evicted_by_ties.value_or(0) + outcome.evicted_by_ties;
  if (!record.cell.budget && !record.cell.is_full())
    record.quantised = record.quantised.value_or(0) + outcome.quantised;
  if (outcome.skipped) record.skipped = record.skipped.value_or(0) + *outcome.skipped;
  if (outcome.encoded) record.encoded = record.encoded.value_or(0) + *outcome.encoded;
  if (record.cache && record.cache->peak_bytes >= outcome.peak_bytes) return;
  record.cache = {outcome.peak_bytes, outcome.mean_bytes, outcome.policy_bytes,
                  outcome.mean_policy_bytes};
  record.cache->read_bytes = outcome.read_bytes;
  record.budget_entries = outcome.budget_entries;
  record.protection_fills_budget = outcome.protection_fills_budget;
}

EngineRunner::EngineRunner(const RunConfig& config, const Notice& notice)
    : execution_(choose_engine(config, notice)),
      backend_(make_backend(execution_, notice)),
      origin_{.build = std::string(build_id()),
              .device = backend_->device(),
              .simd = backend_->simd(),
              .engine = engine_name(execution_)} {}

std::string EngineRunner::description(const Manifest& manifest) const {
  return fmt::format("{} ({}, {} thread{}){}", origin_.device, origin_.simd, manifest.threads,
                     manifest.threads == 1 ? "" : "s",
                     origin_.engine.empty() ? "" : " through " + origin_.engine);
}

std::optional<std::string> EngineRunner::why_not_extend(const Origin& earlier) const {
  if (earlier.device != kServerDevice) return Runner::why_not_extend(earlier);
  return "servers' answers, which a run without --endpoint cannot extend";
}

void EngineRunner::read_policies(const RunConfig& config) {
  policies_.clear();
  const auto read = [&](const std::string& spec) {
    if (policies_.contains(spec)) return;
    policies_[spec] = std::make_shared<Policy>(spec, defaults_of(config, model_.stated_type));
    require_cache_type(*backend_, *policies_[spec]);
  };
  read(std::string(kFullPolicy));
  floor_policy_ = floor_policy(config.kv);
  read(floor_policy_);
  if (const auto reason = policies_.at(std::string(kFullPolicy))->why_not(model_))
    throw Error("--kv {}: {}", config.kv, *reason);
  for (const Grid& grid : config.grids) std::ranges::for_each(grid.policies, read);
}

int EngineRunner::open_model(ModelSource& source, Manifest& manifest, const Notice& /*notice*/) {
  RunConfig& config = manifest.config;
  model_ = load_config(source, execution_);
  match_presses(config, model_);
  if (config.kv.empty() && model_.states_type) config.kv = name_of(model_.stated_type);
  if (config.beyond_window && !model_.rotary) {
    throw Error("--beyond-window needs a rotary model, but {} has learned positions, {} of them",
                source.name(), model_.max_positions);
  }
  read_policies(config);
  for (const auto& [spec, policy] : policies_) {
    if (const auto digest = policy->source_digest()) manifest.policy_sources[spec] = *digest;
  }
  manifest.threads = backend_->threads();
  manifest.model.type = model_.model_type;
  return model_.max_positions;
}

std::vector<CellKey> EngineRunner::cells(const TaskSet& set, Manifest& manifest) {
  check_vocabulary(set.samples->sample(0), model_, manifest.model.name);
  longest_tokens_ = std::max(longest_tokens_, longest_tokens(set));
  std::vector<CellKey> keys = {{set.name, set.length, std::string(kFullPolicy)}};
  std::set<CellKey> seen = {keys[0]};
  for (const size_t index : set.grids) {
    const Grid& grid = manifest.config.grids[index];
    for (const std::string& spec : grid.policies) {
      for (const Compression& cell : kvstress::compressions_of(policies_.at(spec), grid)) {
        CellKey key{set.name, set.length, spec};
        if (cell.budget) key = {set.name, set.length, spec, cell.budget->text(), cell.regime};
        if (!seen.insert(key).second) continue;
        keys.push_back(key);
        if (why_not(key, set)) continue;
        const MetadataRequest request = cell.policy->metadata_request();
        metadata_request_ |= request;
        if (!request.filler_counts && !request.calibration) continue;
        manifest.model.counted_filler_sha256 = set.setup.filler->get().digest();
      }
    }
  }
  return keys;
}

std::optional<std::string> EngineRunner::why_not(const CellKey& cell, const TaskSet& set) {
  const Policy& policy = *policies_.at(cell.policy);
  std::optional<std::string> reason = policy.why_not(model_);
  if (!reason) reason = policy.why_not(*backend_);
  if (!reason && cell.budget) reason = policy.why_not(Budget(*cell.budget));
  if (!reason && cell.regime) reason = set.task->why_not_in(*cell.regime);
  if (!reason && cell.regime) reason = policy.why_not(*cell.regime);
  if (!reason && policy.is_press() && slides_under_press(model_, longest_tokens(set))) {
    reason = "kvpress would cut this model's sliding-window layers as if they had no window";
  }
  if (!reason && policy.metadata_request().answers && !may_have_needles(set)) {
    reason = "the task has no needle for an oracle to mark";
  }
  if (!reason && cell.budget && Budget(*cell.budget).unit() == Budget::Unit::kBytes) {
    const Compression sized{policies_.at(cell.policy), Budget(*cell.budget), cell.regime.value()};
    if (!budget_entries(model_, sized, extent_of(set.samples->sample(0).scripts[0], sized.regime)))
      reason =
          "beside the policy's state, or what follows a cut, not one entry fits in these bytes";
  }
  return reason;
}

void EngineRunner::open_weights(ModelSource& source, Manifest& manifest, Download download,
                                const Notice& notice) {
  notice_idle_cell_settings(manifest.config, notice);
  if (download == Download::kBarred && model_.borrowed && model_.borrowed->refusal)
    return notice("This is only a size: " + *model_.borrowed->refusal);
  if (download == Download::kBarred && !source.is_local()) return;
  weights_ = kvstress::open_weights(source, model_, execution_);
  notice_idle_precision(*backend_, *weights_, notice);
  manifest.model.weights_sha256 = weights_digest(*weights_);
  if (model_.states_type) return;
  model_.stated_type = weights_type(source, model_);
  if (manifest.config.kv.empty()) manifest.config.kv = name_of(model_.stated_type);
  read_policies(manifest.config);
}

std::vector<Compression> EngineRunner::compressions_of(const PlannedSet& planned) const {
  std::vector<Compression> cells;
  for (const CellKey& cell : planned.cells) {
    cells.push_back({policies_.at(cell.policy),
                     cell.budget ? std::optional(Budget(*cell.budget)) : std::nullopt,
                     cell.regime.value_or(Regime::kStreaming),
                     inspections_.empty() ? nullptr : inspections_.at(cells.size())});
  }
  cells.push_back({policies_.at(std::string(kFullPolicy))});
  cells.push_back({policies_.at(floor_policy_)});
  return cells;
}

std::vector<Prompt> EngineRunner::prompts_of(const Jobs& jobs, const Job& job) {
  const TaskSetup& setup = jobs.set.setup;
  if (!metadata_) metadata_.emplace(*setup.format, *setup.filler, metadata_request_, setup.seed);
  std::vector<Prompt> prompts;
  for (const Script& script : job.sample.scripts) {
    prompts.push_back({.name = jobs.place(job),
                       .script = script,
                       .stop_ids = setup.format->stop_ids(),
                       .cells = cells_to_run(jobs, job, floor_policy_ != kFullPolicy),
                       .metadata = metadata_->metadata_of(job.index, job.sample, script.context()),
                       .needles = asked_needles(job.sample),
                       .sampling = jobs.set.sampling,
                       .sample = job.index,
                       .grading = jobs.set.grading,
                       .reference = reference_cell(jobs, job)});
    if (jobs.set.grading.scores_answer)
      prompts.back().answer = answer_ids(job.sample, *setup.format);
    const Tokenizer& tokenizer = setup.format->tokenizer();
    prompts.back().is_thinking = std::bind_front(is_thinking, std::cref(tokenizer));
    if (job.sample.text.stop_strings.empty()) continue;
    prompts.back().is_complete = std::bind_front(has_met_stop_string, std::cref(tokenizer),
                                                 reply_form(job.sample, tokenizer));
  }
  return prompts;
}

Cost EngineRunner::cost(const Jobs& jobs, const Job& job) {
  const std::vector<Compression> cells = compressions_of(jobs.planned);
  Cost total;
  for (const Prompt& prompt : prompts_of(jobs, job)) total += estimate_sweep(model_, cells, prompt);
  return total;
}

// Settled before the weights are loaded, as its default limit is most of what is available.
std::optional<MemoryPlan> EngineRunner::memory() {
  if (!memory_) {
    memory_ = plan_memory(execution_, *backend_, model_,
                          weights_ ? weight_bytes(*weights_) : estimate_weight_bytes(model_),
                          longest_tokens_);
  }
  return memory_;
}

std::optional<MachineSpeed> EngineRunner::measure_speed() {
  return measure_machine_speed(engine_ ? engine_->backend() : *backend_, model_,
                               policies_.at(std::string(kFullPolicy))->kv_format());
}

void EngineRunner::start(const Manifest& /*manifest*/, const Notice& /*notice*/) {
  memory();
  engine_.emplace(model_, weights_.value(), std::move(backend_));
}

void EngineRunner::run(const Jobs& jobs) {
  struct InFlight {
    Job job;
    std::vector<std::vector<Outcome>> outcomes;  // By repeat and cell, and then by script.
  };
  std::deque<InFlight> in_flight;
  std::deque<Prompt> waiting;
  const auto pull = [&]() -> std::optional<Prompt> {
    if (waiting.empty()) {
      std::optional<Job> job = jobs.next();
      if (!job) return std::nullopt;
      for (Prompt& prompt : prompts_of(jobs, *job)) waiting.push_back(std::move(prompt));
      assert(!waiting.empty() && "a sample has at least one script");
      in_flight.push_back({std::move(*job)});
    }
    Prompt prompt = std::move(waiting.front());
    waiting.pop_front();
    return prompt;
  };
  const std::vector<Compression> cells = compressions_of(jobs.planned);
  const auto take = [&](const Prompt& prompt, std::vector<Outcome> of_script) {
    const Job& job = in_flight.front().job;
    std::vector<std::vector<Outcome>>& outcomes = in_flight.front().outcomes;
    outcomes.resize(of_script.size());
    for (size_t i = 0; i < of_script.size(); ++i) outcomes[i].push_back(std::move(of_script[i]));
    if (outcomes[0].size() < job.sample.scripts.size()) return;
    std::vector<Answer> answers;
    for (size_t first = 0; first < outcomes.size(); first += prompt.cells.size()) {
      std::ranges::move(
          answers_of(jobs, job, cells, std::span(outcomes).subspan(first, prompt.cells.size())),
          std::back_inserter(answers));
    }
    for (Answer& answer : answers) {
      CacheUse& use = *answer.record.cache;
      if (const auto found = engine_flags(*policies_.at(answer.record.cell.policy), model_,
                                          !weights_->cache_scales.empty())) {
        use.engine = found->engine;
        use.engine_flags = found->flags;
      }
    }
    jobs.finish(job, std::move(answers));
    in_flight.pop_front();
  };
  Sweep(engine_.value(), cells,
        {.cache_limit_bytes = memory_->cache_limit_bytes(), .on_progress = jobs.tick})
      .run(pull, take);
}

}  // namespace kvstress
