#include "evaluator/plan/manifest.h"

#include <algorithm>

#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "evaluator/plan/workload.h"
#include "evaluator/settings/run_settings.h"
#include "records/json_field.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

struct RunEnvironment {
  std::string version;
  Origin origin;
  int threads = 0;
  std::map<std::string, std::string> policy_sources;
  std::vector<Origin> mixed_with;

  void fields(auto& json) {
    json("version", version);
    origin.fields(json);
    json("threads", threads);
    json("policy_sources", policy_sources, kIfSet);
    json("mixed_with", mixed_with, kIfSet);
  }
};

std::vector<ShownSetting> shown_settings(const Manifest& manifest) {
  std::vector<ShownSetting> shown;
  if (!manifest.is_only_predictions()) {
    if (manifest.model.commit) shown.push_back({"commit", manifest.model.commit->substr(0, 10)});
    RunConfig in_effect = manifest.config;
    if (manifest.model.template_sha256.empty()) in_effect.chat = ChatMode::kOff;
    const bool has_probes = std::ranges::any_of(manifest.tasks, &TaskDescription::is_probe);
    in_effect.filler = has_probes ? std::filesystem::path(in_effect.filler).filename() : "";
    add_all_new(shown, shown_settings(std::move(in_effect)));
  }
  std::vector<std::string> devices;
  for (const Origin& origin : manifest.origins) {
    add_new(devices, origin.device + (origin.simd.empty() ? "" : " (" + origin.simd + ")") +
                         (origin.engine.empty() ? "" : " through " + origin.engine));
  }
  shown.push_back({"device", join(devices, " and ")});
  for (const Endpoint& endpoint : manifest.config.endpoints) {
    const std::string model = endpoint.model.empty() ? "" : " (" + endpoint.model + ")";
    shown.push_back({"endpoint " + endpoint.name, endpoint.url + model});
  }
  return shown;
}

}  // namespace

namespace fs = std::filesystem;

std::string PlannedSet::name() const {
  return length ? fmt::format("{} at length {}", task, *length) : task;
}

PlannedSet& planned_set(std::vector<PlannedSet>& plan, const std::string& task,
                        std::optional<int> length) {
  for (PlannedSet& set : plan) {
    if (set.task == task && set.length == length) return set;
  }
  return plan.emplace_back(PlannedSet{.task = task, .length = length});
}

std::optional<Manifest> read_manifest(const fs::path& folder) {
  const fs::path report = folder / kReportFile;
  std::error_code error;
  refuse_if_forbidden(report);
  if (fs::exists(report, error)) {
    Manifest manifest = to_manifest(read_report(report), report.string());
    locate_stored_paths(manifest.config, report);
    return manifest;
  }
  if (has_records(folder)) {
    throw Error(
        "{} has a {} but no {}, so what made those records is unknown; restore it or use "
        "another folder",
        folder.string(), kSamplesFile, kReportFile);
  }
  return std::nullopt;
}

Labels labels_by_name(const RunConfig& config) {
  Labels labels = config.labels;
  for (Label& task : labels.tasks) task.name = task_label(task.name);
  for (Label& policy : labels.policies) {
    if (ascii_lower(policy.name) == kFullPolicy) policy.name = kFullPolicy;
  }
  return labels;
}

Report to_report(const Manifest& manifest) {
  Labels labels = labels_by_name(manifest.config);
  if (!labels.empty()) {
    std::vector<std::string> policies;
    for (const PlannedSet& set : manifest.plan) {
      for (const CellKey& cell : set.cells) add_new(policies, cell.policy);
    }
    for (const InapplicableCell& cell : manifest.not_applicable) add_new(policies, cell.key.policy);
    labels = {labels_among(labels.policies, policies),
              labels_among(labels.tasks, names_in(manifest.tasks))};
  }
  Json config = config_to_json(manifest.config);
  config["plan"] = to_json(manifest.plan);
  const RunEnvironment environment{manifest.version,
                                   manifest.origins.at(0),
                                   manifest.threads,
                                   manifest.policy_sources,
                                   {manifest.origins.begin() + 1, manifest.origins.end()}};
  const Shard shard = manifest.config.shard;
  return {
      .config_json = dump_json(config),
      .model_json = dump_json(to_json(manifest.model)),
      .environment_json = dump_json(to_json(environment)),
      .model_name = manifest.model.name,
      .settings = shown_settings(manifest),
      .shard = shard.is_whole() ? std::nullopt : std::optional(shard),
      .mixed = manifest.origins.size() > 1,
      .warnings = manifest.warnings,
      .tasks = manifest.tasks,
      .not_applicable = manifest.not_applicable,
      .labels = std::move(labels),
  };
}

Manifest to_manifest(const Report& report, std::string_view source) {
  Manifest manifest{
      .tasks = report.tasks, .not_applicable = report.not_applicable, .warnings = report.warnings};
  try {
    const Json config = parse_json(report.config_json, source);
    manifest.config = config_from_json(config, source);
    if (!config.contains("tasks")) manifest.config.grids.clear();
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw Error("{}: its config is damaged:{}", source, cause.substr(cause.find(']') + 1));
  }
  manifest.config.labels = report.labels;
  JsonField::parse(report.config_json, source, {}, "config")("plan", manifest.plan);
  manifest.model = JsonField::parse(report.model_json, source, {}, "model").as<ModelIdentity>();
  const auto environment =
      JsonField::parse(report.environment_json, source, {}, "environment").as<RunEnvironment>();
  manifest.version = environment.version;
  manifest.threads = environment.threads;
  manifest.policy_sources = environment.policy_sources;
  manifest.origins = environment.mixed_with;
  manifest.origins.insert(manifest.origins.begin(), environment.origin);
  return manifest;
}

}  // namespace kvstress
