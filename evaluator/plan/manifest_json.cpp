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
#include "records/json_values.h"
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
    object["length"] = or_null(set.length);
    object["samples"] = set.samples;
    if (!set.only.empty()) object["only"] = set.only;
    for (const CellKey& key : set.cells) {
      Json& cell = object["cells"].emplace_back();
      cell["policy"] = key.policy;
      cell["budget"] = or_null(key.budget);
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

constexpr std::pair<const char*, std::string ModelIdentity::*> kModelTexts[] = {
    {"name", &ModelIdentity::name},
    {"type", &ModelIdentity::type},
    {"weights_sha256", &ModelIdentity::weights_sha256},
    {"config_sha256", &ModelIdentity::config_sha256},
    {"tokenizer_sha256", &ModelIdentity::tokenizer_sha256},
    {"template_sha256", &ModelIdentity::template_sha256},
    {"template_date", &ModelIdentity::template_date},
    {"counted_filler_sha256", &ModelIdentity::counted_filler_sha256},
};

Json model_to_json(const ModelIdentity& model) {
  Json object;
  for (const auto& [key, field] : kModelTexts) {
    object[key] = (model.*field).empty() ? Json() : Json(model.*field);
  }
  object["commit"] = or_null(model.commit);
  if (!model.probes_model.empty()) object["probes_model"] = model.probes_model;
  return object;
}

void write_origin(Json& object, const Origin& origin) {
  object["build"] = origin.build;
  object["device"] = origin.device;
  object["simd"] = origin.simd;
  if (!origin.asked_at.empty()) object["asked_at"] = origin.asked_at;
}

Origin origin_from_json(const Json& object) {
  return {object.at("build").get<std::string>(), object.at("device").get<std::string>(),
          object.at("simd").get<std::string>(), object.value("asked_at", "")};
}

Json environment_to_json(const Manifest& manifest) {
  Json object;
  object["version"] = manifest.version;
  write_origin(object, manifest.origins.at(0));
  object["threads"] = manifest.threads;
  for (const auto& [spec, digest] : manifest.policy_sources)
    object["policy_sources"][spec] = digest;
  for (size_t i = 1; i < manifest.origins.size(); ++i) {
    write_origin(object["mixed_with"][i - 1], manifest.origins[i]);
  }
  return object;
}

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
  const Shard shard = manifest.config.shard;
  return {
      .config_json = dump_json(config),
      .model_json = dump_json(model_to_json(manifest.model)),
      .environment_json = dump_json(environment_to_json(manifest)),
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

    const Json model = parse_json(report.model_json, source);
    for (const auto& [key, field] : kModelTexts) {
      manifest.model.*field = optional_at<std::string>(model, key).value_or("");
    }
    manifest.model.probes_model = model.value("probes_model", "");
    manifest.model.commit = optional_at<std::string>(model, "commit");

    const Json environment = parse_json(report.environment_json, source);
    manifest.version = environment.at("version").get<std::string>();
    manifest.policy_sources = environment.value("policy_sources", manifest.policy_sources);
    manifest.threads = whole_of(environment.at("threads"), "threads", INT_MAX, source);
    manifest.origins.push_back(origin_from_json(environment));
    for (const Json& origin : environment.value("mixed_with", Json::array())) {
      manifest.origins.push_back(origin_from_json(origin));
    }
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw Error("{}: its config, model or environment is damaged:{}", source,
                cause.substr(cause.find(']') + 1));
  }
  return manifest;
}

}  // namespace kvstress
