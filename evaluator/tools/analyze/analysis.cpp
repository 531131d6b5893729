#include "evaluator/tools/analyze/analysis.h"

#include "common/digest.h"
#include "common/error.h"
#include "common/json.h"
#include "common/rng.h"
#include "common/text.h"
#include "evaluator/plan/workload.h"
#include "evaluator/runners/engine/cells.h"
#include "evaluator/runners/engine/machine.h"
#include "evaluator/settings/run_settings.h"
#include "evaluator/tools/analyze/subjects.h"
#include "evaluator/tools/analyze/summary.h"
#include "records/json_field.h"
#include "records/run_files.h"
#include "reports/findings/finding.h"

namespace kvstress {
namespace {

// A relative path gets the leading dot by which locate_stored_paths knows it.
std::string stored_spelling(const std::string& name) {
  std::error_code error;
  const bool needs_dot = !name.starts_with('.') && std::filesystem::path(name).is_relative() &&
                         name != "c4" && name != "built-in" && std::filesystem::exists(name, error);
  return needs_dot ? "./" + name : name;
}

constexpr int kDefaultBins = 16;

bool reads_in_full(const PassPlan& plan) {
  return plan.persistence || plan.mlp || !plan.maps.empty();
}

// Passes through the model, which is what progress is counted in.
double passes_of(const PassageSet& set) {
  return (reads_in_full(set.plan) ? 1 : 0) + (set.plans.empty() ? 0 : 1) +
         static_cast<double>(set.plans.size());
}

Json model_to_json(const AnalysedModel& model) {
  constexpr std::array kLayouts = {"pre-norm", "post-norm", "parallel"};
  const ModelIdentity& identity = model.identity;
  Json object;
  object["name"] = identity.name;
  object["commit"] = to_json(identity.commit);
  object["type"] = identity.type;
  object["blocks"] = kLayouts.at(static_cast<size_t>(model.config.layout));
  object["weights"] = model.weights ? "trained" : "random";
  object["weights_sha256"] = model.weights ? Json(identity.weights_sha256) : Json();
  object["initial_deviation"] = model.weights ? Json() : Json(model.initialisation->deviation);
  object["config_sha256"] = identity.config_sha256;
  object["tokenizer_sha256"] = identity.tokenizer_sha256;
  return object;
}

AttentionMaps maps_of(const std::vector<MapRow>& rows, std::span<const int> ids,
                      const Tokenizer& tokenizer) {
  AttentionMaps maps;
  size_t longest = 0;
  for (const MapRow& row : rows) {
    maps.rows.push_back({row.layer, row.head, row.position});
    // More digits would be those of the double, and not of the float.
    for (const float weight : row.attention) {
      maps.rows.back().attention.push_back(parse_real(fmt::format("{:.6g}", weight)).value());
    }
    longest = std::max(longest, row.attention.size());
  }
  for (const int& id : ids.first(longest)) {
    maps.tokens.push_back(tokenizer.decode({&id, 1}, SpecialTokens::kKeep));
  }
  return maps;
}

CellErrors errors_of(const Compression& cell, const BranchPlan& plan, int length,
                     const ErrorSummary& summary) {
  CellErrors errors = summary.means();
  errors.key = key_of(cell);
  errors.budget_entries = plan.budget;
  errors.warnings = plan.warnings;
  if (first_changed_position(plan) >= length)
    errors.warnings.emplace_back("nothing was compressed");
  if (plan.budget && plan.policy->eviction(*plan.budget).protection_fills_budget()) {
    errors.warnings.emplace_back("protection filled the budget, so no score was used");
  }
  return errors;
}

class Analyst {
 public:
  Analyst(const AnalysisRequest& request, Backend& backend, const AnalysisListener& listener,
          const std::vector<AnalysedModel>& models)
      : request_(request), backend_(backend), listener_(listener) {
    for (const AnalysedModel& model : models) {
      for (const PassageSet& set : model.sets) {
        all_work_ += passes_of(set) * set.length * static_cast<double>(set.ids.size());
      }
    }
  }

  void analyse(const AnalysedModel& model, std::vector<AnalysisResult>& results) {
    engine_.reset();
    if (model.weights) engine_.emplace(model.config, *model.weights, backend_);
    for (const PassageSet& set : model.sets) results.push_back(analyse_set(model, set));
  }

 private:
  struct Summaries {
    PersistenceSummary persistence;
    MlpSummary mlp;
    std::vector<MapRow> maps;
    std::vector<ErrorSummary> errors;
  };

  AnalysisResult analyse_set(const AnalysedModel& model, const PassageSet& set) {
    const std::string label = model.sets.size() == 1
                                  ? model.label
                                  : fmt::format("{}, {} tokens", model.label, set.length);
    Summaries summaries;
    for (const BranchPlan& plan : set.plans) {
      const int first = first_changed_position(plan);
      summaries.errors.emplace_back(first < set.length ? first : 0,
                                    request_.bin.value_or(ceil_div(set.length, kDefaultBins)));
    }
    for (size_t index = 0; index < set.ids.size(); ++index) {
      label_ = label;
      place_ = fmt::format("passage {} of {}", index + 1, set.ids.size());
      if (model.initialisation) {
        const uint64_t seed = Rng(request_.run.seed).derive("weights").derive(index).next();
        engine_.emplace(model.config,
                        initial_model_weights(model.config, *model.initialisation, seed), backend_);
      }
      within(fmt::format("{}, {}", label, place_), [&] { read_passage(set, index, summaries); });
    }

    AnalysisResult result{.label = label,
                          .kv = model.defaults.kv.name(),
                          .model_json = dump_json(model_to_json(model)),
                          .length = set.length,
                          .n = static_cast<int>(set.ids.size()),
                          .passages_sha256 = sha256(dump_json(set.ids))};
    if (request_.with_ids) result.passage_ids = set.ids;
    if (set.plan.persistence) result.persistence = summaries.persistence.means();
    if (set.plan.mlp) result.mlp = summaries.mlp.means();
    if (!summaries.maps.empty()) {
      result.maps = maps_of(summaries.maps, set.ids[0], model.format.tokenizer());
    }
    for (size_t cell = 0; cell < set.plans.size(); ++cell) {
      result.errors.push_back(
          errors_of(model.cells[cell], set.plans[cell], set.length, summaries.errors[cell]));
    }
    return result;
  }

  void read_passage(const PassageSet& set, size_t index, Summaries& summaries) {
    const double passage_end = work_done_ + passes_of(set) * set.length;
    PassPlan plan = set.plan;
    if (index > 0) plan.maps.clear();
    if (reads_in_full(plan)) {
      FullPass reading = read_in_full(*engine_, set.ids[index], plan, progress_of(1));
      if (plan.persistence) summaries.persistence.add(reading, set.length);
      if (plan.mlp) summaries.mlp.add(reading);
      if (index == 0) summaries.maps = std::move(reading.maps);
      work_done_ += set.length;
    }
    for (size_t first = 0; first < set.plans.size(); first += set.cells_at_a_time) {
      const size_t count = std::min(set.cells_at_a_time, set.plans.size() - first);
      const double passes = (passes_of(set) - (reads_in_full(set.plan) ? 1 : 0)) *
                            static_cast<double>(count) / static_cast<double>(set.plans.size());
      const std::vector<PolicyErrors> errors =
          measure_policy_errors(*engine_, set.prompts[index],
                                std::span(set.plans).subspan(first, count), progress_of(passes));
      for (size_t cell = 0; cell < count; ++cell) summaries.errors[first + cell].add(errors[cell]);
      work_done_ += passes * set.length;
    }
    work_done_ = passage_end;
  }

  std::function<void(int)> progress_of(double passes) const {
    if (!listener_.progress) return {};
    return [this, passes](int tokens) {
      listener_.progress(label_, std::min(1.0, (work_done_ + passes * tokens) / all_work_), place_);
    };
  }

  const AnalysisRequest& request_;
  Backend& backend_;
  const AnalysisListener& listener_;
  std::optional<Engine> engine_;
  std::string label_;
  std::string place_;
  double all_work_ = 0;
  double work_done_ = 0;
};

// Fills in the models, analyses and policies. `notice` hears of settings that have no effect.
AnalysisRequest resolve_request(AnalysisRequest request, const Notice& notice) {
  resolve_data(request.run);
  if (request.models.empty()) request.models = {std::string(kDefaultModel)};
  Execution& execution = request.run.execution;
  execution = choose_engine(execution, request.models, notice);
  const bool is_borrowed = execution.engine == EngineKind::kTransformers;
  Grid& grid = request.run.grids[0];
  const bool names_maps =
      !request.positions.empty() || !request.layers.empty() || !request.heads.empty();
  const bool names_error = request.bin || is_chosen(request.run, "policies") ||
                           is_chosen(request.run, "budgets") || is_chosen(request.run, "regimes");
  if (request.analyses.empty()) {
    request.analyses = {AnalysisKind::kPersistence};
    if (!is_borrowed) request.analyses.push_back(AnalysisKind::kMlp);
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
  if (is_borrowed &&
      (request.includes(AnalysisKind::kMlp) || holds(request.weights, WeightsKind::kRandom))) {
    throw Error("the mlp analysis and random weights need --engine native");
  }
  if (request.includes(AnalysisKind::kError)) resolve_policies(request.run);
  return request;
}

// What read_analysis_config reads.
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
  // Analyses of format 1 spell `ids` that way.
  settings.push_back({.name = "list-ids", .read = into(request.with_ids)});
  read_settings(json["config"], settings, file);
  for (std::string& model : request.models) {
    request.run.model = model;
    locate_stored_paths(request.run, path);
    model = request.run.model;
  }
}

Json run_analysis(const AnalysisRequest& typed, const AnalysisListener& listener) {
  const Notice notice = listener.notice ? listener.notice : [](std::string_view) {};
  const AnalysisRequest request = resolve_request(typed, notice);
  const std::unique_ptr<Backend> backend = make_backend(request.run.execution, notice);
  const PassageSource text(request.run.filler);
  std::vector<std::string> warnings;
  if (text.is_built_in()) {
    warnings.emplace_back("The built-in text is generated prose. For natural text, pass --text.");
  }
  const std::vector<AnalysedModel> models = prepare_models(request, text, *backend, warnings);

  for (const AnalysedModel& model : models) {
    if (model.weights) notice_idle_precision(*backend, *model.weights, notice);
  }

  Analysis analysis{.config_json = dump_json(request_to_json(request)),
                    .version = std::string(program_version()),
                    .build = std::string(build_id()),
                    .device = backend->device(),
                    .simd = describe_arithmetic(*backend, request.run.execution),
                    .text_name = text.short_name(),
                    .text_sha256 = text.digest(),
                    .warnings = warnings};
  Analyst analyst(request, *backend, listener, models);
  for (const AnalysedModel& model : models) analyst.analyse(model, analysis.results);
  return finding_to_json(analysis);
}

std::string analysis_name(const AnalysisRequest& request, const Json& finding) {
  constexpr size_t kDigits = 8;
  if (request.name) return *request.name;
  Digest digest;
  digest.add(dump_json(finding["config"]));
  digest.add(dump_json(finding["text"]));
  for (const Json& result : finding["results"]) digest.add(dump_json(result["model"]));
  return "analysis-" + digest.finish().substr(0, kDigits);
}

}  // namespace kvstress
