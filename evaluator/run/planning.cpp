#include "evaluator/run/planning.h"

#include "common/error.h"
#include "common/lists.h"
#include "evaluator/plan/changes.h"
#include "evaluator/plan/manifest.h"
#include "evaluator/settings/config.h"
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
    if (find_named(config.endpoints, endpoint.name) == nullptr)
      config.endpoints.push_back(endpoint);
  }
}

}  // namespace

void plan_cells(Runner& runner, const TaskSet& set, Manifest& manifest) {
  PlannedSet& planned = planned_set(manifest.plan, set.name, set.length);
  planned.samples = set.samples->size();
  for (CellKey& cell : runner.cells(set, manifest)) {
    if (const std::optional<std::string> reason = runner.why_not(cell, set)) {
      manifest.not_applicable.push_back({std::move(cell), *reason});
    } else {
      planned.cells.push_back(std::move(cell));
    }
  }
}

Plan::Plan(RunConfig config, Runner& runner, const Notice& notice)
    : runner_(runner),
      manifest_{.config = std::move(config),
                .origins = {runner.origin()},
                .version = std::string(program_version())},
      source_(manifest_.config.model) {
  RunConfig& settings = manifest_.config;
  if (settings.execution.out) before_ = read_manifest(*settings.execution.out);
  // A run that ended before its first record has nothing to protect, and its plan may be the cause.
  if (before_ && !has_records(*settings.execution.out)) before_.reset();
  if (before_ && settings.until_decided) {
    // Those intervals hold from the first sample on, so any run can go on under them.
    for (TaskDescription& task : before_->tasks) {
      for (MetricDescription& metric : task.metrics) metric.is_anytime = true;
    }
  }
  if (before_) take_over(*before_);

  Workload& workload = workload_.emplace(settings);
  ModelIdentity& model = manifest_.model;
  model.name = source_.name();
  workload.prepare(source_, runner.open_model(source_, manifest_, notice));
  for (const TaskSet& set : workload.sets()) plan_cells(runner, set, manifest_);

  settings.model = source_.pinned_spec();
  model.commit = source_.commit();
  model.config_sha256 = config_digest(source_.with_tokenizer());
  model.tokenizer_sha256 = workload.format().tokenizer().digest();
  model.template_sha256 = workload.format().template_digest();
  if (workload.format().is_chat()) model.template_date = kTemplateDate;
  manifest_.tasks = workload.descriptions();
  if (const auto warning = incomplete_cache_warning(source_))
    add_new(manifest_.warnings, {*warning});

  for (const TaskSet& set : workload.sets()) {
    for (const std::string& text : set.samples->notices(settings.grids[set.grids.back()].regimes))
      notice(set.name + ": " + text);
  }
  notice_idle_sample_settings(settings, workload, !model.counted_filler_sha256.empty(), notice);
  if (before_) refuse_changes(changed_inputs(*before_, manifest_));
  for (const std::string& spec : outdated_policies()) {
    notice(fmt::format("The source of {} has changed, so its cells run again", spec));
  }
}

void Plan::take_over(const Manifest& before) {
  RunConfig& config = manifest_.config;
  const std::string folder = config.execution.out->string();
  for (const Origin& origin : before.origins) {
    if (const std::optional<std::string> reason = runner_.why_not_extend(origin)) {
      throw Error(
          "{} holds {}; choose another --out, and join the two with `kvstress merge --allow-mixed`",
          folder, *reason);
    }
  }
  if (const Changes other = changed_origins(before, manifest_);
      !other.empty() && !config.execution.allow_mixed) {
    throw Error(
        "{} holds records that were not computed as they would be now:{}\nChoose another "
        "--out, or add --allow-mixed to go on and mark the run as mixed",
        folder, list_changes(other));
  }
  manifest_.origins = before.origins;
  add_new(manifest_.origins, runner_.origin());

  Changes changes = changed_settings(before.config, config);
  add_all_new(changes, changed_addresses(before.config, config));
  if (before.config.shard != config.shard) {
    changes.push_back(
        fmt::format("shard: {}, not {}", config.shard.text(), before.config.shard.text()));
  }
  refuse_changes(changes);
  extend(config, before.config);
  manifest_.warnings = before.warnings;
}

void Plan::refuse_changes(const Changes& changes) const {
  if (changes.empty()) return;
  throw Error(
      "{} holds a run with other inputs, and is left as it is. This command has:{}\n"
      "Choose another --out, or give that run's settings",
      manifest_.config.execution.out->string(), list_changes(changes));
}

void Plan::open_weights(const Notice& notice, Download download) {
  runner_.open_weights(source_, manifest_, download, notice);
  if (before_) refuse_changes(changed_inputs(*before_, manifest_));
}

const TaskSet& Plan::samples_of(const PlannedSet& planned) const {
  return *std::ranges::find_if(workload_->sets(), [&](const TaskSet& set) {
    return set.name == planned.task && set.length == planned.length;
  });
}

std::vector<std::string> Plan::outdated_policies() const {
  return before_ ? rewritten_policies(*before_, manifest_) : std::vector<std::string>();
}

}  // namespace kvstress
