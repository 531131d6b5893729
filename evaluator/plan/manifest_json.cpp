// The `config`, `model` and `environment` of report.json.
#include <algorithm>
#include <climits>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/setting.h"
#include "common/text.h"
#include "evaluator/plan/manifest.h"
#include "evaluator/settings/run_settings.h"
#include "records/json_field.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

template <typename Value>
std::optional<Value> optional_at(const Json& object, const char* key) {
  const Json& value = object.at(key);
  return value.is_null() ? std::nullopt : std::optional(value.get<Value>());
}

// The library's own conversion would wrap a number that is too large, and cut off a fraction.
int whole_of(const Json& value, const char* key, int max, std::string_view source) {
  return SettingValue{fmt::format("{}: {}", source, key), {dump_json(value)}}.whole(0, max);
}

Json plan_to_json(const std::vector<PlannedSet>& plan) {
  Json sets = Json::array();
  for (const PlannedSet& set : plan) {
    Json& object = sets.emplace_back();
    object["task"] = set.task;
    object["length"] = to_json(set.length);
    object["samples"] = set.samples;
    if (!set.only.empty()) object["only"] = set.only;
    for (const CellKey& key : set.cells) {
      Json& cell = object["cells"].emplace_back();
      cell["policy"] = key.policy;
      cell["budget"] = to_json(key.budget);
      cell["regime"] = key.regime ? Json(to_string(*key.regime)) : Json();
    }
  }
  return sets;
}

PlannedSet set_from_json(const Json& object, std::string_view source) {
  PlannedSet set{.task = object.at("task").get<std::string>(),
                 .samples = whole_of(object.at("samples"), "samples", kMaxSamples, source)};
  if (!object.at("length").is_null())
    set.length = whole_of(object.at("length"), "length", INT_MAX, source);
  for (const Json& sample : object.value("only", Json::array())) {
    set.only.push_back(whole_of(sample, "only", kMaxSamples, source));
  }
  for (const Json& cell : object.at("cells")) {
    const auto regime = optional_at<std::string>(cell, "regime");
    set.cells.push_back({set.task, set.length, cell.at("policy").get<std::string>(),
                         optional_at<std::string>(cell, "budget"),
                         regime ? std::optional(parse_regime(*regime)) : std::nullopt});
  }
  return set;
}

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
    add_new(devices, origin.device + (origin.simd.empty() ? "" : " (" + origin.simd + ")"));
  }
  shown.push_back({"device", join(devices, " and ")});
  for (const Endpoint& endpoint : manifest.config.endpoints) {
    const std::string model = endpoint.model.empty() ? "" : " (" + endpoint.model + ")";
    shown.push_back({"endpoint " + endpoint.name, endpoint.url + model});
  }
  return shown;
}

}  // namespace

Report to_report(const Manifest& manifest) {
  Json config = config_to_json(manifest.config);
  config["plan"] = plan_to_json(manifest.plan);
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
  };
}

Manifest to_manifest(const Report& report, std::string_view source) {
  Manifest manifest{
      .tasks = report.tasks, .not_applicable = report.not_applicable, .warnings = report.warnings};
  try {
    const Json config = parse_json(report.config_json, source);
    manifest.config = config_from_json(config, source);
    if (!config.contains("tasks")) manifest.config.grids.clear();
    for (const Json& set : config.at("plan")) manifest.plan.push_back(set_from_json(set, source));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw Error("{}: its config is damaged:{}", source, cause.substr(cause.find(']') + 1));
  }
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
