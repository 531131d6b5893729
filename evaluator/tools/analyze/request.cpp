#include "evaluator/tools/analyze/request.h"

#include "common/error.h"
#include "common/text.h"
#include "evaluator/plan/workload.h"
#include "evaluator/runners/engine/cells.h"
#include "evaluator/settings/run_settings.h"
#include "records/json_field.h"
#include "records/migration.h"

namespace kvstress {
namespace {

// A relative path gets the leading dot by which locate_stored_paths knows it.
std::string stored_spelling(const std::string& name) {
  std::error_code error;
  const bool needs_dot = !name.starts_with('.') && std::filesystem::path(name).is_relative() &&
                         name != "c4" && name != "built-in" && std::filesystem::exists(name, error);
  return needs_dot ? "./" + name : name;
}

}  // namespace

std::string read_head(Given value) {
  const std::optional<int64_t> number = parse_integer(value.text());
  if (number && std::abs(static_cast<double>(*number)) <= kMaxLength)
    return std::to_string(*number);
  std::string word = ascii_lower(value.text());
  if (word == "all" || word == "mean") return word;
  throw Error("{} takes numbers of heads, all or mean, not \"{}\"", value.what, value.text());
}

void read_analysis_config(const std::filesystem::path& path, Settings settings,
                          AnalysisRequest& request) {
  Json json = read_json_file(path);
  SettingsFile file{.name = path.string(), .key_is = "a setting of analyze"};
  if (!json.contains("kind") || !json.contains("config"))
    return read_settings(json, settings, file);
  migrate_config(json["config"]);
  file.source = SettingValue::Source::kStored;
  // Some stored analyses spell `ids` that way.
  settings.push_back({.name = "list-ids", .read = into(request.with_ids)});
  read_settings(json["config"], settings, file);
  for (std::string& model : request.models) {
    request.run.model = model;
    locate_stored_paths(request.run, path);
    model = request.run.model;
  }
}

AnalysisRequest resolve_request(AnalysisRequest request, const Notice& notice) {
  resolve_data(request.run);
  Grid& grid = request.run.grids[0];
  const bool names_maps =
      !request.positions.empty() || !request.layers.empty() || !request.heads.empty();
  const bool names_error = request.bin || is_chosen(request.run, "policies") ||
                           is_chosen(request.run, "budgets") || is_chosen(request.run, "regimes");
  if (request.analyses.empty()) {
    request.analyses = {AnalysisKind::kPersistence, AnalysisKind::kMlp};
    if (names_maps) request.analyses.push_back(AnalysisKind::kMaps);
    if (names_error) request.analyses.push_back(AnalysisKind::kError);
  }
  if (names_maps && !request.includes(AnalysisKind::kMaps)) {
    notice("--positions, --layers and --heads have no effect without maps among the --analyses");
  }
  if (names_error && !request.includes(AnalysisKind::kError)) {
    notice(
        "--policies, --budgets, --regimes and --bin have no effect without error among the "
        "--analyses");
  }
  if (request.analyses == std::vector{AnalysisKind::kMaps}) {
    if (grid.samples > 1) notice("--samples has no effect on maps, which are of the first passage");
    grid.samples = 1;
  }
  if (request.name && !request.run.execution.out) {
    notice("--name has no effect without --out: nothing is stored");
  }
  if (request.models.empty()) request.models = {std::string(kDefaultModel)};
  if (request.includes(AnalysisKind::kError)) resolve_policies(request.run);
  return request;
}

Json request_to_json(const AnalysisRequest& request) {
  const Grid& grid = request.run.grids[0];
  Json object;
  const auto add_list = [&](const char* key, const auto& list) {
    if (!list.empty()) object[key] = list;
  };
  for (const std::string& model : request.models)
    object["models"].push_back(stored_spelling(model));
  add_list("revisions", request.revisions);
  for (const WeightsKind kind : request.weights)
    object["weights"].push_back(kWeightsNames[static_cast<size_t>(kind)]);
  for (const AnalysisKind analysis : request.analyses)
    object["analyses"].push_back(kAnalysisNames[static_cast<size_t>(analysis)]);
  object["text"] = stored_spelling(request.run.filler);
  add_list("lengths", request.lengths);
  object["samples"] = to_json(grid.samples);
  object["seed"] = request.run.seed;
  object["kv"] = request.run.kv.empty() ? "auto" : request.run.kv;
  if (request.includes(AnalysisKind::kMaps)) {
    add_list("positions", request.positions);
    add_list("layers", request.layers);
    add_list("heads", request.heads);
  }
  if (request.includes(AnalysisKind::kError)) {
    add_list("policies", grid.policies);
    add_list("policy_defaults", defaults_in_use(request.run.policy_defaults, request.run));
    add_list("budgets", grid.budgets);
    for (const Regime regime : grid.regimes) object["regimes"].push_back(to_string(regime));
    object["bin"] = to_json(request.bin);
  }
  object["ids"] = request.with_ids;
  object["beyond_window"] = request.run.beyond_window;
  return object;
}

}  // namespace kvstress
