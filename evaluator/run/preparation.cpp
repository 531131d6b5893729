#include "evaluator/run/preparation.h"

#include <cassert>

#include "common/error.h"
#include "common/lists.h"
#include "common/text.h"
#include "evaluator/plan/build.h"
#include "evaluator/plan/changes.h"
#include "evaluator/run/idle_settings.h"
#include "evaluator/runners/engine/cells.h"
#include "evaluator/runners/server/server_plan.h"
#include "evaluator/settings/sweep_size.h"
#include "records/references.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

// The earlier run's grids come first, so that its table keeps its order.
void extend(RunConfig& config, const RunConfig& before) {
  join_defaults(config, before);
  std::vector<Grid> grids = before.grids;
  for (const Grid& grid : config.grids) add_grid(grids, grid);
  config.grids = std::move(grids);
  check_sweep_size(config);
  config.beyond_window |= before.beyond_window;
  if (!config.data_dir) config.data_dir = before.data_dir;
  for (const Endpoint& endpoint : before.endpoints) {
    if (find_endpoint(config.endpoints, endpoint.name) == nullptr)
      config.endpoints.push_back(endpoint);
  }
}

bool has_records(const std::filesystem::path& folder) {
  std::error_code error;
  return std::filesystem::file_size(folder / kSamplesFile, error) > 0 && !error;
}

void check_vocabulary(const Sample& sample, const ModelConfig& model, const std::string& name) {
  const auto check = [&](const std::vector<int>& ids) {
    for (const int id : ids) {
      if (id < model.vocab_size) continue;
      throw Error(
          "{}: the tokenizer gives the id {}, but config.json has a vocab_size of {}; use the "
          "tokenizer that the model was trained with",
          name, id, model.vocab_size);
    }
  };
  for (const Request& request : sample.requests) {
    check(request.context);
    check(request.question);
    for (const Continuation& choice : request.choices) check(choice.context);
  }
}

// For items of their own lengths, this is the most among a few of them.
int longest_tokens(const WorkSet& set) {
  constexpr int64_t kSamplesRead = 24;
  if (set.length) return *set.length;
  const int64_t count = std::min<int64_t>(kSamplesRead, set.samples->size());
  size_t longest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Sample sample = set.samples->sample(static_cast<int>(i * set.samples->size() / count));
    for (const Request& request : sample.requests) {
      longest = std::max(longest,
                         request.context.size() + request.question.size() + request.max_new_tokens);
      for (const Continuation& choice : request.choices) {
        longest = std::max(longest, choice.context.size() + choice.ids.size());
      }
    }
  }
  return static_cast<int>(longest);
}

Origin origin_of_work(const Backend* backend) {
  if (backend == nullptr) return server_origin();
  return {std::string(build_id()), backend->device(), backend->simd()};
}

}  // namespace

RunConfig resolve_config(RunConfig config) {
  resolve_policies(config);
  resolve_tasks(config);
  resolve_endpoints(config);
  // Preparing a probe looks at every sample, so its count is checked first.
  for (const Grid& grid : config.grids) {
    const auto probes = std::count_if(grid.tasks.begin(), grid.tasks.end(), is_probe);
    const auto evicting =
        std::count_if(grid.policies.begin(), grid.policies.end(),
                      [&](const auto& spec) { return Policy(spec, defaults_of(config)).evicts(); });
    check_record_count(probes * std::ssize(grid.lengths) * evicting * std::ssize(grid.budgets) *
                       config.shard.share_of(grid.samples.value_or(0)));
  }
  return config;
}

Preparation::Preparation(RunConfig config, const Backend* backend, const Notice& notice)
    : backend_(backend),
      manifest_{.config = std::move(config),
                .origins = {origin_of_work(backend)},
                .version = std::string(program_version()),
                .threads = backend != nullptr ? backend->threads() : 0},
      source_(manifest_.config.model) {
  RunConfig& settings = manifest_.config;
  if (backend != nullptr && !settings.endpoints.empty()) {
    throw Error("this needs the model's own cache, so it cannot use endpoints");
  }
  if (settings.execution.out) before_ = read_manifest(*settings.execution.out);
  // A run that ended before its first record has nothing to protect, and its plan may be the cause.
  if (before_ && !has_records(*settings.execution.out)) before_.reset();
  if (before_) {
    inherit_origins();
    Changes changes = changed_settings(before_->config, settings);
    add_all_new(changes, changed_addresses(before_->config, settings));
    if (before_->config.shard != settings.shard) {
      changes.push_back(
          fmt::format("shard: {}, not {}", settings.shard.text(), before_->config.shard.text()));
    }
    refuse_changes(changes);
    extend(settings, before_->config);
    manifest_.warnings = before_->warnings;
  }
  if (backend != nullptr) require_cache_type(*backend, Policy(kFullPolicy, defaults_of(settings)));
  for (const Grid& grid : settings.grids) {
    if (backend == nullptr) break;
    for (const std::string& spec : grid.policies) {
      const Policy policy(spec, defaults_of(settings));
      require_cache_type(*backend, policy);
      if (const auto digest = policy.source_digest()) manifest_.policy_sources[spec] = *digest;
    }
  }
  workload_.emplace(settings);
  plan(notice);
  notice_idle_sample_settings(settings, *workload_, !manifest_.model.counted_filler_sha256.empty(),
                              notice);
  notice_idle_cell_settings(settings, notice);
  if (before_) refuse_changes(changed_inputs(*before_, manifest_));
  for (const std::string& spec : outdated_policies()) {
    notice(fmt::format("The source of {} has changed, so its cells run again", spec));
  }
}

std::vector<std::string> Preparation::outdated_policies() const {
  return before_ ? rewritten_policies(*before_, manifest_) : std::vector<std::string>();
}

void Preparation::inherit_origins() {
  const Execution& execution = manifest_.config.execution;
  for (const Origin& origin : before_->origins) {
    const char* foreign = nullptr;
    if (origin.device == kPredictionsDevice) {
      foreign = "scored predictions, which `run`";
    } else if ((origin.device == kServerDevice) != (backend_ == nullptr)) {
      foreign = backend_ == nullptr ? "the engine's records, which endpoints"
                                    : "servers' answers, which a run without --endpoint";
    }
    if (foreign == nullptr) continue;
    throw Error(
        "{} holds {} cannot extend; choose another --out, "
        "and join the two with `kvstress merge --allow-mixed`",
        execution.out->string(), foreign);
  }
  const Changes changes = changed_origins(*before_, manifest_);
  if (!changes.empty() && !execution.allow_mixed) {
    throw Error(
        "{} holds records that were not computed as they would be now:{}\nChoose another "
        "--out, or add --allow-mixed to go on and mark the run as mixed",
        execution.out->string(), list_changes(changes));
  }
  const Origin now = manifest_.origins[0];
  manifest_.origins = before_->origins;
  add_new(manifest_.origins, now);
}

void Preparation::refuse_changes(const Changes& changes) const {
  if (changes.empty()) return;
  throw Error(
      "{} holds a run with other inputs, and is left as it is. This command has:{}\n"
      "Choose another --out, or give that run's settings",
      manifest_.config.execution.out->string(), list_changes(changes));
}

void Preparation::plan(const Notice& notice) {
  RunConfig& config = manifest_.config;
  if (backend_ != nullptr) {
    plan_for_engine();
  } else {
    plan_for_servers(notice);
  }
  config.model = source_.pinned_spec();
  ModelIdentity& model = manifest_.model;
  model.name = source_.name();
  model.commit = source_.commit();
  model.config_sha256 = config_digest(source_.with_tokenizer());
  model.tokenizer_sha256 = workload_->format().tokenizer().digest();
  model.template_sha256 = workload_->format().template_digest();
  if (workload_->format().is_chat()) model.template_date = kTemplateDate;
  manifest_.tasks = workload_->descriptions();
  if (const auto warning = incomplete_cache_warning(source_)) add_new(manifest_.warnings, *warning);
}

void Preparation::plan_for_engine() {
  RunConfig& config = manifest_.config;
  model_ = load_model_config(source_.with_config());
  if (config.kv.empty() && model_.states_type) config.kv = name_of(model_.stated_type);
  if (config.beyond_window && !model_.rotary) {
    throw Error("--beyond-window needs a rotary model, but {} has learned positions, {} of them",
                source_.name(), model_.max_positions);
  }
  workload_->prepare(open_prompt_format(source_, config.chat, config.thinking),
                     model_.max_positions);
  manifest_.model.type = model_.model_type;
  for (const WorkSet& set : workload_->sets()) {
    check_vocabulary(set.samples->sample(0), model_, source_.name());
    longest_tokens_ = std::max(longest_tokens_, longest_tokens(set));
    manifest_.plan.push_back(
        plan_cells(config, set, model_, workload_->format().tokenizer(), manifest_.not_applicable));
    if (metadata_request_of(compressions_of(manifest_.plan.back(), config)).filler_counts) {
      manifest_.model.counted_filler_sha256 = workload_->filler().get().digest();
    }
  }
}

void Preparation::plan_for_servers(const Notice& notice) {
  const RunConfig& config = manifest_.config;
  check_targets(config, source_.name());
  workload_->prepare_without_engine(source_, notice);
  for (const WorkSet& set : workload_->sets()) {
    manifest_.plan.push_back(plan_endpoint_cells(config, set, workload_->format()));
  }
  add_all_new(manifest_.warnings, endpoint_warnings(config.endpoints));
}

ModelWeights Preparation::open_weights() {
  ModelWeights weights = open_model_weights(source_.with_weights(), model_);
  manifest_.model.weights_sha256 = weights_digest(weights);
  if (manifest_.config.kv.empty()) manifest_.config.kv = name_of(weights_type(source_, model_));
  if (before_) refuse_changes(changed_inputs(*before_, manifest_));
  return weights;
}

MemoryPlan Preparation::memory(int64_t weight_bytes) const {
  return plan_memory(manifest_.config.execution, *backend_, model_, weight_bytes, longest_tokens_);
}

std::vector<SetSweep> Preparation::sweeps(const RecordIndex& index) const {
  std::vector<SetSweep> sweeps;
  sweeps.reserve(manifest_.plan.size());
  for (size_t i = 0; i < manifest_.plan.size(); ++i) {
    sweeps.emplace_back(workload_->sets()[i], manifest_.plan[i], *workload_, index,
                        manifest_.config);
  }
  return sweeps;
}

SetSweep Preparation::sweep_of(const PlannedSet& part, const RecordIndex& index) const {
  const std::vector<WorkSet>& sets = workload_->sets();
  const auto set = std::find_if(sets.begin(), sets.end(), [&](const WorkSet& known) {
    return known.name == part.task && known.length == part.length;
  });
  assert(set != sets.end());
  return {*set, part, *workload_, index, manifest_.config};
}

std::vector<ServerSweep> Preparation::server_sweeps(const RecordIndex& index) const {
  std::vector<ServerSweep> sweeps;
  sweeps.reserve(manifest_.plan.size());
  for (size_t i = 0; i < manifest_.plan.size(); ++i) {
    sweeps.emplace_back(workload_->sets()[i], manifest_.plan[i], workload_->format(), index,
                        manifest_);
  }
  return sweeps;
}

}  // namespace kvstress
