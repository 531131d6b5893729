#include "evaluator/analysis/request.h"

#include "common/error.h"
#include "common/lists.h"
#include "common/setting.h"
#include "common/text.h"
#include "evaluator/run/cells.h"
#include "evaluator/run/workload.h"
#include "evaluator/store/settings_file.h"
#include "evaluator/store/stored_paths.h"
#include "reports/json_values.h"

namespace kvstress {
namespace {

using Values = std::span<const std::string>;

template <typename Parse>
auto list_of(Values values, const std::string& what, const Parse& parse) {
  std::vector<decltype(parse(std::string()))> items;
  for (const std::string& item : parse_list_setting(what, values)) add_new(items, parse(item));
  if (items.empty()) throw Error("{} is empty", what);
  return items;
}

std::vector<std::string> words_of(Values values, const std::string& what,
                                  const std::vector<std::string>& choices = {}) {
  return list_of(values, what, [&](const std::string& item) {
    return choices.empty() ? item : parse_choice_setting(what, item, choices);
  });
}

std::vector<int> numbers_of(Values values, const std::string& what, int min) {
  return list_of(values, what, [&](const std::string& item) {
    return static_cast<int>(parse_whole_setting(what, item, min, kMaxLength));
  });
}

std::vector<std::string> heads_of(Values values, const std::string& what) {
  return list_of(values, what, [&](const std::string& item) {
    const std::optional<int64_t> number = parse_integer(item);
    if (number && std::abs(static_cast<double>(*number)) <= kMaxLength)
      return std::to_string(*number);
    std::string word = ascii_lower(item);
    if (word == "all" || word == "mean") return word;
    throw Error("{} takes numbers of heads, all or mean, not \"{}\"", what, item);
  });
}

const std::string& one_of(Values values, const std::string& what) {
  if (values.size() != 1) throw Error("{} takes one value", what);
  return values[0];
}

// A relative path gets the leading dot by which locate_stored_paths knows it.
std::string stored_spelling(const std::string& name) {
  std::error_code error;
  const bool needs_dot = !name.starts_with('.') && std::filesystem::path(name).is_relative() &&
                         name != "c4" && name != "built-in" && std::filesystem::exists(name, error);
  return needs_dot ? "./" + name : name;
}

}  // namespace

bool AnalysisRequest::wants(std::string_view analysis) const { return holds(analyses, analysis); }

std::vector<std::string> analysis_setting_names() {
  return {"model",   "models",    "revisions", "weights",   "analyses",      "text",    "filler",
          "lengths", "samples",   "seed",      "positions", "layers",        "heads",   "policies",
          "budgets", "regimes",   "bin",       "list-ids",  "beyond-window", "name",    "out",
          "device",  "precision", "threads",   "simd",      "memory-limit",  "data-dir"};
}

void apply_analysis_setting(AnalysisRequest& request, const std::string& name, Values values,
                            const std::string& what) {
  const std::vector<std::string> names = analysis_setting_names();
  if (!holds(names, name)) {
    throw Error("{} is not a setting of analyze{}\nThe settings are: {}", what,
                suggest(name, names), join(names, ", "));
  }
  request.names_cells |= name == "policies" || name == "budgets" || name == "regimes";
  if (name == "model") {
    request.models = {one_of(values, what)};
  } else if (name == "models") {
    request.models = words_of(values, what);
  } else if (name == "revisions") {
    request.revisions = words_of(values, what);
  } else if (name == "weights") {
    request.weights = words_of(values, what, {"trained", "random"});
  } else if (name == "analyses") {
    request.analyses = words_of(values, what, {"persistence", "mlp", "maps", "error"});
  } else if (name == "lengths") {
    request.lengths = numbers_of(values, what, kLeastPassageTokens);
  } else if (name == "policies") {
    request.policies = words_of(values, what);
  } else if (name == "positions") {
    request.positions = numbers_of(values, what, -kMaxLength);
  } else if (name == "layers") {
    request.layers = numbers_of(values, what, -kMaxLength);
  } else if (name == "heads") {
    request.heads = heads_of(values, what);
  } else if (name == "bin") {
    request.bin = static_cast<int>(parse_whole_setting(what, one_of(values, what), 1, kMaxLength));
  } else if (name == "list-ids") {
    const std::string& typed = one_of(values, what);
    request.list_ids =
        typed.empty() || parse_choice_setting(what, typed, {"true", "false"}) == "true";
  } else if (name == "name") {
    request.name = one_of(values, what);
    if (trim(*request.name).empty()) throw Error("{} is empty", what);
  } else {
    apply_setting(request.run, name == "text" ? "filler" : name, values, what);
  }
}

AnalysisRequest read_analysis_config(const std::filesystem::path& path) {
  const Json json = read_json_file(path);
  const bool is_stored = json.contains("kind") && json.contains("config");
  AnalysisRequest request;
  const auto apply = [&](const std::string& name, Values values, const std::string& what,
                         bool is_null) {
    if (is_null && holds(analysis_setting_names(), name)) return;
    apply_analysis_setting(request, name, values, what);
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
  if (names_maps && !request.wants("maps")) {
    notice("--positions, --layers and --heads have no effect without maps among the --analyses");
  }
  if (names_error && !request.wants("error")) {
    notice(
        "--policies, --budgets, --regimes and --bin have no effect without error among the "
        "--analyses");
  }
  if (request.analyses == std::vector<std::string>{"maps"}) grid.samples = 1;
  if (request.models.empty()) request.models = {std::string(kDefaultModel)};
  if (request.wants("error")) {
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
  if (request.wants("maps")) {
    add_list("positions", request.positions);
    add_list("layers", request.layers);
    add_list("heads", request.heads);
  }
  if (request.wants("error")) {
    add_list("policies", request.policies);
    add_list("budgets", grid.budgets);
    for (const Regime regime : grid.regimes) object["regimes"].push_back(to_string(regime));
    object["bin"] = or_null(request.bin);
  }
  object["list_ids"] = request.list_ids;
  object["beyond_window"] = request.run.beyond_window;
  return object;
}

}  // namespace kvstress
