#include "evaluator/tools/analyze/request.h"

#include "common/error.h"
#include "common/lists.h"
#include "common/setting.h"
#include "common/text.h"
#include "evaluator/plan/workload.h"
#include "evaluator/runners/engine/cells.h"
#include "evaluator/settings/settings_file.h"
#include "evaluator/settings/stored_paths.h"
#include "evaluator/settings/typed_setting.h"
#include "records/json_values.h"
#include "records/migration.h"

namespace kvstress {
namespace {

using Values = std::span<const std::string>;

std::vector<std::string> heads_of(const TypedSetting& typed) {
  return typed.list([&](const std::string& item) {
    const std::optional<int64_t> number = parse_integer(item);
    if (number && std::abs(static_cast<double>(*number)) <= kMaxLength)
      return std::to_string(*number);
    std::string word = ascii_lower(item);
    if (word == "all" || word == "mean") return word;
    throw Error("{} takes numbers of heads, all or mean, not \"{}\"", typed.what, item);
  });
}

// A relative path gets the leading dot by which locate_stored_paths knows it.
std::string stored_spelling(const std::string& name) {
  std::error_code error;
  const bool needs_dot = !name.starts_with('.') && std::filesystem::path(name).is_relative() &&
                         name != "c4" && name != "built-in" && std::filesystem::exists(name, error);
  return needs_dot ? "./" + name : name;
}

}  // namespace

bool AnalysisRequest::metadata_request(std::string_view analysis) const {
  return holds(analyses, analysis);
}

std::vector<std::string> analysis_setting_names() {
  return split(
      "model models revisions weights analyses text lengths samples seed positions layers heads "
      "policies budgets regimes kv policy-defaults bin ids beyond-window name out device precision "
      "threads simd memory-limit data-dir",
      ' ');
}

void apply_analysis_setting(AnalysisRequest& request, const std::string& name, Values values,
                            const std::string& what, bool is_stored) {
  const std::vector<std::string> names = analysis_setting_names();
  if (!holds(names, name)) {
    throw Error("{} is not a setting of analyze{}\nThe settings are: {}", what,
                suggest(name, names), join(names, ", "));
  }
  request.names_cells |= name == "policies" || name == "budgets" || name == "regimes";
  const TypedSetting typed{values, what};
  if (name == "model") {
    request.models = {typed.text()};
  } else if (name == "models") {
    request.models = typed.texts();
  } else if (name == "revisions") {
    request.revisions = typed.texts();
  } else if (name == "weights") {
    request.weights = typed.choices({"trained", "random"});
  } else if (name == "analyses") {
    request.analyses = typed.choices({"persistence", "mlp", "maps", "error"});
  } else if (name == "lengths") {
    request.lengths = typed.lengths(kLeastPassageTokens, kMaxLength);
    if (!is_stored) refuse_split_length(what, request.lengths);
  } else if (name == "policies") {
    request.policies = typed.texts();
  } else if (name == "positions") {
    request.positions = typed.lengths(-kMaxLength, kMaxLength);
    if (!is_stored) refuse_split_length(what, request.positions);
  } else if (name == "layers") {
    request.layers = typed.wholes(-kMaxLength, kMaxLength);
  } else if (name == "heads") {
    request.heads = heads_of(typed);
  } else if (name == "bin") {
    request.bin = typed.whole(1, kMaxLength);
  } else if (name == "ids") {
    request.with_ids = typed.is_on();
  } else if (name == "name") {
    request.name = typed.text();
  } else {
    apply_setting(request.run, name == "text" ? "filler" : name, values, what);
  }
}

AnalysisRequest read_analysis_config(const std::filesystem::path& path) {
  Json json = read_json_file(path);
  const bool is_stored = json.contains("kind") && json.contains("config");
  if (is_stored) migrate_config(json["config"]);
  AnalysisRequest request;
  const auto apply = [&](const std::string& name, Values values, const std::string& what,
                         bool is_null) {
    if (is_null && holds(analysis_setting_names(), name)) return;
    // Some stored analyses spell `ids` that way.
    apply_analysis_setting(request, is_stored && name == "list-ids" ? "ids" : name, values, what,
                           is_stored);
  };
  for_each_setting(is_stored ? json["config"] : json, path.string(), apply);
  if (!is_stored) return request;
  for (std::string& model : request.models) {
    request.run.model = model;
    locate_stored_paths(request.run, path);
    model = request.run.model;
  }
  return request;
}

AnalysisRequest resolve_request(AnalysisRequest request,
                                const std::function<void(std::string_view)>& notice) {
  resolve_data(request.run);
  Grid& grid = request.run.grids[0];
  const bool names_maps =
      !request.positions.empty() || !request.layers.empty() || !request.heads.empty();
  const bool names_error = request.names_cells || request.bin;
  if (request.analyses.empty()) {
    request.analyses = {"persistence", "mlp"};
    if (names_maps) request.analyses.emplace_back("maps");
    if (names_error) request.analyses.emplace_back("error");
  }
  if (names_maps && !request.metadata_request("maps")) {
    notice("--positions, --layers and --heads have no effect without maps among the --analyses");
  }
  if (names_error && !request.metadata_request("error")) {
    notice(
        "--policies, --budgets, --regimes and --bin have no effect without error among the "
        "--analyses");
  }
  if (request.analyses == std::vector<std::string>{"maps"}) {
    if (grid.samples > 1) notice("--samples has no effect on maps, which are of the first passage");
    grid.samples = 1;
  }
  if (request.name && !request.run.execution.out) {
    notice("--name has no effect without --out: nothing is stored");
  }
  if (request.models.empty()) request.models = {std::string(kDefaultModel)};
  if (request.metadata_request("error")) {
    if (!request.policies.empty()) grid.policies = request.policies;
    resolve_policies(request.run);
    request.policies = grid.policies;
  }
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
  add_list("weights", request.weights);
  add_list("analyses", request.analyses);
  object["text"] = stored_spelling(request.run.filler);
  add_list("lengths", request.lengths);
  object["samples"] = or_null(grid.samples);
  object["seed"] = request.run.seed;
  object["kv"] = request.run.kv.empty() ? "auto" : request.run.kv;
  if (request.metadata_request("maps")) {
    add_list("positions", request.positions);
    add_list("layers", request.layers);
    add_list("heads", request.heads);
  }
  if (request.metadata_request("error")) {
    add_list("policies", request.policies);
    add_list("policy_defaults", defaults_in_use(request.run.policy_defaults, request.run));
    add_list("budgets", grid.budgets);
    for (const Regime regime : grid.regimes) object["regimes"].push_back(to_string(regime));
    object["bin"] = or_null(request.bin);
  }
  object["ids"] = request.with_ids;
  object["beyond_window"] = request.run.beyond_window;
  return object;
}

}  // namespace kvstress
