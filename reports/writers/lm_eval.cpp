// The results file of lm-evaluation-harness. It has no place for a policy, so each cell is a task.
#include <map>

#include "common/error.h"
#include "common/json.h"
#include "common/text.h"
#include "records/run.h"
#include "reports/memory.h"
#include "reports/writers/writers.h"

namespace kvstress {
namespace {

// A result's key is `metric,filter`.
struct ResultName {
  std::string metric;
  std::string filter = "none";
};

// What lm-eval calls one of our metrics. It reports some of them twice.
std::vector<ResultName> result_names(const CellKey& key, const std::string& metric) {
  const TaskTraits traits(key.task);
  const std::string& task = traits.base;
  if (task == "gsm8k" && metric == "exact_match") return {{metric, "strict-match"}};
  if (task == "gsm8k" && metric == "flexible_match") return {{"exact_match", "flexible-extract"}};
  if (traits.suite == BenchmarkSuite::kRuler && key.length && metric == "contains") {
    return {{std::to_string(*key.length)}, {metric}};
  }
  static const std::map<std::string, std::string> kLongBenchMetrics = {
      {"f1", "qa_f1_score"},
      {"rouge_l", "rouge_score"},
      {"classification", "classification_score"},
      {"retrieval", "retrieval_score"},
      {"count", "count_score"},
      {"code_similarity", "code_sim_score"}};
  const auto known = kLongBenchMetrics.find(metric);
  if (traits.suite != BenchmarkSuite::kLongBench || known == kLongBenchMetrics.end())
    return {{metric}};
  return {{"score"}, {task == "passage_retrieval_zh" ? "retrieval_zh_score" : known->second}};
}

// `full` keeps the task's plain name, under which other tools look for it.
std::string task_name(const CellKey& key) {
  // lm-eval has other tasks under some of LongBench's plain names, such as triviaqa.
  const bool is_longbench = TaskTraits(key.task).suite == BenchmarkSuite::kLongBench;
  std::vector<std::string> parts = {(is_longbench ? "longbench_" : "") + key.task};
  if (key.length) parts.push_back(std::to_string(*key.length));
  if (key != key.full()) parts.push_back(key.policy);
  if (key.budget) parts.push_back(*key.budget);
  if (key.regime) parts.push_back(to_string(*key.regime));
  return join(parts, "__");
}

// What the format cannot say goes where it lets a task keep settings of its own.
Json metadata_of(const Report& report, const Cell& cell) {
  Json metadata = to_json(cell.key);
  metadata["version"] = kSchemaVersion;
  metadata["reference"] = cell.reference;
  metadata["memory_measure"] = cell.cache ? Json(to_string(stored_measure(cell))) : Json();
  metadata["memory_bytes"] = cell.cache ? Json(cell.cache->shown_bytes) : Json();
  metadata["memory_ratio"] = cell.cache ? to_json(cell.cache->ratio_to_full) : Json();
  for (const CellMetric& metric : cell.metrics) {
    metadata["intervals"][metric.name] = to_json(metric.score);
  }
  metadata["warnings"] = report.all_warnings();
  for (const CellWarning& warning : cell.warnings) {
    metadata["warnings"].push_back(warning.message(cell.n));
  }
  return metadata;
}

void add_cell(const Report& report, const Cell& cell, Json& file) {
  const TaskDescription& task = report.task(cell.key.task);
  const std::string name = task_name(cell.key);
  Json result;
  result["name"] = name;
  const bool has_label = !cell.key.labels.policy.empty() || !cell.key.labels.task.empty();
  result["alias"] =
      (has_label ? cell.key.name() : name) + (task.is_partial() ? " (partial split)" : "");
  result["sample_len"] = cell.n;
  Json directions = Json::object();
  Json config;
  config["task"] = name;
  config["num_fewshot"] = task.fewshot;
  config["metric_list"] = Json::array();
  for (const MetricDescription& description : task.metrics) {
    const CellMetric* metric = cell.find_metric(description.name);
    if (metric == nullptr) continue;
    for (const auto& [known_as, filter] : result_names(cell.key, metric->name)) {
      result[fmt::format("{},{}", known_as, filter)] = metric->score.value;
      result[fmt::format("{}_stderr,{}", known_as, filter)] =
          metric->standard_error ? Json(*metric->standard_error) : Json("N/A");
      if (directions.contains(known_as)) continue;
      directions[known_as] = description.higher_is_better;
      Json& listed = config["metric_list"].emplace_back();
      listed["metric"] = known_as;
      listed["higher_is_better"] = description.higher_is_better;
    }
  }
  config["metadata"] = metadata_of(report, cell);

  file["results"][name] = result;
  file["group_subtasks"][name] = Json::array();
  file["configs"][name] = config;
  file["versions"][name] = kSchemaVersion;
  file["n-shot"][name] = task.fewshot;
  file["higher_is_better"][name] = directions;
  file["n-samples"][name]["original"] = task.official_items.value_or(task.items.value_or(cell.n));
  file["n-samples"][name]["effective"] = cell.n;
}

// As lm-eval names a model's folder.
std::string sanitised(const std::string& model) {
  std::string name;
  for (const char c : model) {
    const bool is_unsafe = std::string_view("\"<>:/|\\?*[]").find(c) != std::string_view::npos;
    name += is_unsafe ? std::string("__") : std::string(1, c);
  }
  return name;
}

}  // namespace

std::string write_lm_eval(std::span<const StoredRun> runs, const ReportOptions& /*options*/) {
  if (runs.size() != 1) throw Error("an lm-eval file holds one model; report each run by itself");
  const Report& report = runs[0].report;
  Json file;
  for (const char* key : {"results", "group_subtasks", "configs", "versions", "n-shot",
                          "higher_is_better", "n-samples"}) {
    file[key] = Json::object();
  }
  for (const Cell& cell : report.cells) add_cell(report, cell, file);

  const Json settings = parse_json(report.config_json, "the run's config");
  Json config;
  config["model"] = "kvstress";
  config["model_args"] = "pretrained=" + report.model_name;
  config["batch_size"] = "auto";
  config["device"] = settings.value("device", Json());
  config["limit"] = settings.value("samples", Json());
  config["random_seed"] = settings.value("seed", Json());
  file["config"] = config;
  file["model_source"] = "kvstress";
  file["model_name"] = report.model_name;
  file["model_name_sanitized"] = sanitised(report.model_name);
  return dump_json(file, 2) + "\n";
}

}  // namespace kvstress
