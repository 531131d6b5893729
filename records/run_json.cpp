// Records and reports to JSON. docs/schemas/ describes the result.
#include <cmath>

#include "common/error.h"
#include "records/json_values.h"
#include "records/migration.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

Json cache_to_json(const CacheUse& use) {
  Json json;
  json["peak_bytes"] = use.peak_bytes;
  json["mean_bytes"] = use.mean_bytes;
  json["policy_bytes"] = use.policy_bytes;
  json["mean_policy_bytes"] = use.mean_policy_bytes;
  json["number_type"] = use.number_type;
  json["declared"] = use.declared;
  return json;
}

void refuse_if_not_finite(double number, std::string_view name, const SampleRecord& record) {
  if (std::isfinite(number)) return;
  throw Error("{}, sample {}: {} is {}, which cannot be recorded", record.cell.name(),
              record.sample, name, number);
}

Json difference_to_json(const PairedDifference& paired) {
  Json json;
  json["n"] = paired.n;
  json["lost"] = paired.lost;
  json["gained"] = paired.gained;
  json["difference"] = paired.difference.value;
  json["low"] = paired.difference.low;
  json["high"] = paired.difference.high;
  json["mcnemar_p"] = or_null(paired.mcnemar_p);
  return json;
}

Json metric_to_json(const CellMetric& metric) {
  Json json = interval_to_json(metric.score);
  json["n"] = metric.n;
  json["standard_error"] = or_null(metric.standard_error);
  json["vs_full"] = metric.vs_full ? difference_to_json(*metric.vs_full) : Json();
  return json;
}

Json depth_to_json(const DepthScore& depth) {
  Json json;
  json["from"] = depth.from;
  json["to"] = depth.to;
  json["n"] = depth.n;
  json.update(interval_to_json(depth.score));
  return json;
}

Json warning_to_json(const CellWarning& warning) {
  Json json;
  json["code"] = warning.code;
  json["text"] = warning.text;
  json["samples"] = or_null(warning.samples);
  return json;
}

// The fields are there even when nothing is known of them, so that scripts need no special case.
Json cell_cache_to_json(const Cell& cell) {
  const CellCache cache = cell.cache.value_or(CellCache{});
  Json json = cache_to_json(cache.use);
  json["shown_bytes"] = cache.shown_bytes;
  json["ratio_to_full"] = or_null(cache.ratio_to_full);
  if (!cell.cache) {
    for (Json& value : json) value = nullptr;
  }
  json["evicted"] = or_null(cell.evicted);
  json["tie_share"] = or_null(cell.tie_share);
  return json;
}

Json generation_to_json(const CellGeneration& generation) {
  Json json;
  json["mean_tokens"] = generation.mean_tokens;
  json["hit_cap_share"] = generation.hit_cap_share;
  json["loop_share"] = generation.loop_share;
  Json& change = json["vs_full"];
  if (!generation.vs_full) return json;
  change["n"] = generation.vs_full->n;
  change["length_ratio"] = generation.vs_full->length_ratio;
  change["length_ratio_low"] = or_null(generation.vs_full->length_ratio_low);
  change["length_ratio_high"] = or_null(generation.vs_full->length_ratio_high);
  change["diverged_share"] = generation.vs_full->diverged_share;
  change["median_first_divergence"] = or_null(generation.vs_full->median_first_divergence);
  return json;
}

Json survival_to_json(const CellSurvival& survival) {
  Json json;
  json["n"] = survival.n;
  json["mean"] = survival.mean;
  json["when_right"] = or_null(survival.when_right);
  json["when_lost"] = or_null(survival.when_lost);
  return json;
}

Json failures_to_json(const CellFailures& failures) {
  Json json;
  json["total"] = failures.total();
  json["also_uncompressed"] = failures.also_uncompressed;
  json["evicted"] = failures.evicted;
  json["partly_evicted"] = failures.partly_evicted;
  json["kept"] = failures.kept;
  json["unknown"] = failures.unknown;
  return json;
}

Json cell_to_json(const Cell& cell, const TaskDescription& task) {
  Json json = key_to_json(cell.key);
  json["reference"] = cell.reference;
  json["n"] = cell.n;
  json["metrics"] = Json::object();
  for (const CellMetric& metric : cell.metrics) {
    json["metrics"][metric.name] = metric_to_json(metric);
  }
  const CellMetric* main = cell.find_metric(task.metrics.at(0).name);
  json["vs_full"] = main != nullptr && main->vs_full ? difference_to_json(*main->vs_full) : Json();
  json["cache"] = cell_cache_to_json(cell);
  json["median_budget_entries"] = or_null(cell.median_budget_entries);
  json["protected_share"] = or_null(cell.protected_share);
  json["by_depth"] = list_to_json(cell.by_depth, depth_to_json);
  json["generation"] = cell.generation ? generation_to_json(*cell.generation) : Json();
  json["needle_survival"] = cell.survival ? survival_to_json(*cell.survival) : Json();
  json["failures"] = cell.failures ? failures_to_json(*cell.failures) : Json();
  json["warnings"] = Json::array();
  for (const CellWarning& warning : cell.warnings) {
    json["warnings"].push_back(warning.message(cell.n));
  }
  json["warning_details"] = list_to_json(cell.warnings, warning_to_json);
  return json;
}

Json task_to_json(const TaskDescription& task) {
  Json json;
  json["name"] = task.name;
  json["probe"] = task.is_probe;
  json["metrics"] = list_to_json(task.metrics, description_to_json);
  json["fewshot"] = task.fewshot;
  json["warnings"] = task.warnings;
  Json& data = json["data"];
  data["source"] = task.data_source;
  data["digest"] = task.data_digest;
  data["n"] = or_null(task.items);
  data["official_n"] = or_null(task.official_items);
  data["partial"] = task.is_partial();
  return json;
}

Json inapplicable_to_json(const InapplicableCell& cell) {
  Json json = key_to_json(cell.key);
  json["reason"] = cell.reason;
  return json;
}

}  // namespace

Json key_to_json(const CellKey& key) {
  Json json;
  json["task"] = key.task;
  json["length"] = or_null(key.length);
  json["policy"] = key.policy;
  json["budget"] = or_null(key.budget);
  json["regime"] = key.regime ? Json(to_string(*key.regime)) : Json();
  return json;
}

Json description_to_json(const MetricDescription& metric) {
  Json json;
  json["name"] = metric.name;
  json["kind"] = kMetricKindNames.at(static_cast<size_t>(metric.kind));
  json["higher_is_better"] = metric.higher_is_better;
  return json;
}

Json interval_to_json(const Interval& interval) {
  Json json;
  json["value"] = interval.value;
  json["low"] = interval.low;
  json["high"] = interval.high;
  return json;
}

void add_needle_survival(Json& json, const NeedleSurvival& survival) {
  json["needle_survival"] = survival.answer;
  Json& detail = json["needle_detail"];
  detail["weakest_answer"] = survival.weakest_answer;
  detail["statement"] = survival.statement;
  detail["statement_at_end"] = survival.statement_at_end;
}

std::string record_to_json(const SampleRecord& record) {
  Json json = key_to_json(record.cell);
  if (record.reference != kFullPolicy) json["reference"] = record.reference;
  json["sample"] = record.sample;
  if (record.item) json["item"] = *record.item;
  if (!record.shots.empty()) json["shots"] = record.shots;
  if (record.depth) json["depth"] = *record.depth;
  json["prompt_sha256"] = record.prompt_sha256;
  json["prompt_tokens"] = or_null(record.prompt_tokens);
  json["expected"] = record.expected;
  if (record.output) {
    json["output"] = *record.output;
    json["output_ids"] = record.output_ids;
    json["hit_cap"] = record.hit_cap;
  }
  for (const double value : record.loglikelihoods) {
    refuse_if_not_finite(value, "a log-likelihood", record);
    json["loglikelihoods"].push_back(value);
  }
  json["scores"] = Json::object();
  for (const RecordScore& score : record.scores) {
    refuse_if_not_finite(score.value, score.metric, record);
    refuse_if_not_finite(score.weight, score.metric, record);
    json["scores"][score.metric] = score.value;
    if (score.weight != 1) json["weights"][score.metric] = score.weight;
  }
  json["evicted"] = or_null(record.evicted);
  if (record.evicted_by_ties) json["evicted_by_ties"] = *record.evicted_by_ties;
  if (record.quantised) json["quantised"] = *record.quantised;
  if (record.needle_survival) add_needle_survival(json, *record.needle_survival);
  if (record.cache) json["cache"] = cache_to_json(*record.cache);
  if (record.budget_entries) json["budget_entries"] = *record.budget_entries;
  if (record.protection_fills_budget) json["protection_fills_budget"] = true;
  if (record.answered_before_compression || presumably_answered_before_compression(record)) {
    json["answered_before_compression"] = record.answered_before_compression;
  }
  if (record.from_server) json["from_server"] = true;
  if (!record.answered_as.empty()) json["answered_as"] = record.answered_as;
  if (record.reply_logprob) {
    refuse_if_not_finite(*record.reply_logprob, "the reply's log-probability", record);
    json["reply_logprob"] = *record.reply_logprob;
  }
  if (!record.warnings.empty()) json["warnings"] = record.warnings;
  return dump_json(json);
}

std::string report_to_json(const Report& report) {
  Json json;
  json["schema_version"] = report.schema_version;
  json["model_name"] = report.model_name;
  json["settings"] = Json::object();
  for (const ShownSetting& setting : report.settings) {
    json["settings"][setting.name] = setting.value;
  }
  json["finished"] = report.finished;
  json["shard"] = nullptr;
  if (report.shard) {
    json["shard"]["index"] = report.shard->index;
    json["shard"]["count"] = report.shard->count;
  }
  json["mixed"] = report.mixed;
  json["warnings"] = report.warnings;
  json["config"] = parse_json(report.config_json, "the run's config");
  json["model"] = parse_json(report.model_json, "the run's model");
  json["environment"] = parse_json(report.environment_json, "the run's environment");
  json["tasks"] = list_to_json(report.tasks, task_to_json);
  json["cells"] = Json::array();
  for (const Cell& cell : report.cells) {
    json["cells"].push_back(cell_to_json(cell, report.task(cell.key.task)));
  }
  json["not_applicable"] = list_to_json(report.not_applicable, inapplicable_to_json);
  return dump_json(json, 2) + "\n";
}

}  // namespace kvstress
