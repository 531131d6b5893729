#include "evaluator/settings/config_json.h"

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/setting.h"
#include "evaluator/settings/settings_file.h"
#include "evaluator/settings/stored_paths.h"
#include "evaluator/settings/sweep_size.h"
#include "records/json_values.h"
#include "records/migration.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

// Stands in RunConfig::given for all that a report lists.
constexpr std::string_view kAllOfReport = "report";

void apply_settings(RunConfig& config, const Json& object, std::string_view source,
                    const OwnSettings& own) {
  // `plan` follows from the settings, and the caller reads `extensions`.
  constexpr std::string_view kNotSettings[] = {"plan", "extensions"};
  const auto apply = [&](const std::string& name, std::span<const std::string> values,
                         const std::string& what, bool is_null) {
    if (holds(own.names, name)) {
      if (!is_null) own.apply(name, {values, what});
    } else if (!is_null || !holds(setting_names(), name)) {
      apply_setting(config, name, values, what);
    }
  };
  for_each_setting(object, source, apply, kNotSettings);
}

void write_grid(Json& object, const Grid& grid) {
  object["tasks"] = grid.tasks;
  object["lengths"] = grid.lengths;
  if (!grid.policies.empty()) {
    object["policies"] = grid.policies;
    object["budgets"] = grid.budgets;
    for (const Regime regime : grid.regimes) object["regimes"].push_back(to_string(regime));
  }
  object["samples"] = or_null(grid.samples);
}

}  // namespace

RunConfig config_from_json(const Json& object, std::string_view source, const OwnSettings& own) {
  RunConfig config;
  apply_settings(config, object, source, own);
  const auto grid_of = [&](const RunConfig& part) {
    const Grid& grid = part.grids[0];
    const bool is_served = !config.endpoints.empty() && !holds(part.given, "policies");
    return is_served ? Grid{grid.tasks, grid.lengths, {}, {}, {}, grid.samples} : grid;
  };
  config.grids[0] = grid_of(config);
  for (const Json& extension : object.value("extensions", Json::array())) {
    RunConfig extended;
    apply_settings(extended, extension, source, {});
    config.grids.push_back(grid_of(extended));
    if (config.grids.size() > kMaxGrids) {
      throw Error("{} has more than the limit of {} extensions", source, kMaxGrids - 1);
    }
  }
  return config;
}

Json config_to_json(const RunConfig& config) {
  Json object = Json::object();
  if (config.grids.empty()) return object;
  object["model"] = config.model;
  write_grid(object, config.grids[0]);
  for (size_t i = 1; i < config.grids.size(); ++i) {
    write_grid(object["extensions"][i - 1], config.grids[i]);
  }
  for (const Endpoint& endpoint : config.endpoints) object["endpoint"].push_back(endpoint.text());
  object["kv"] = config.kv.empty() ? Json() : Json(config.kv);
  if (const auto used = defaults_in_use(config.policy_defaults, config); !used.empty())
    object["policy_defaults"] = used;
  object["seed"] = config.seed;
  object["filler"] = config.filler;
  object["data_dir"] = config.data_dir ? Json(config.data_dir->string()) : Json();
  object["fewshot"] = or_null(config.fewshot);
  object["chat"] = config.chat;
  object["thinking"] = config.thinking;
  object["beyond_window"] = config.beyond_window;
  object["shard"] = config.shard.is_whole() ? Json() : Json(config.shard.text());
  return object;
}

RunConfig read_run_config(const std::filesystem::path& path, const OwnSettings& own) {
  std::error_code error;
  const auto file = std::filesystem::is_directory(path, error) ? path / kReportFile : path;
  Json json = read_json_file(file);
  const bool is_report = json.contains("config") && json.contains("cells");
  if (is_report) migrate_config(json["config"]);
  const Json& object = is_report ? json["config"] : json;
  if (object.contains("plan") && !object.contains("tasks")) {
    throw Error("{} is the report of scored predictions, which `run` cannot repeat", file.string());
  }
  RunConfig config = config_from_json(object, file.string(), own);
  if (!is_report) refuse_split_length(file.string() + ": \"lengths\"", config.grids[0].lengths);
  if (is_report) locate_stored_paths(config, file);
  // A report lists every setting, asked for or not. So its samples can be put to servers.
  if (is_report && config.endpoints.empty()) config.given = {std::string(kAllOfReport)};
  return config;
}

RunConfig read_run_config(const std::filesystem::path& path) { return read_run_config(path, {}); }

bool is_chosen(const RunConfig& config, std::string_view setting) {
  return holds(config.given, setting) || holds(config.given, kAllOfReport);
}

}  // namespace kvstress
