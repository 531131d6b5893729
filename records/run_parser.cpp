// Records and reports from JSON. Unknown fields are ignored, so that later versions may add some.
#include <limits>
#include <set>

#include "common/error.h"
#include "records/json_field.h"
#include "records/json_values.h"
#include "records/migration.h"
#include "records/references.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool flag(const JsonField& field) { return field.present() && field.boolean(); }

// What stood twice would be counted twice.
template <typename Item, typename Key>
void require_distinct(const JsonField& list, const std::vector<Item>& items, Key Item::*key) {
  std::set<Key> seen;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!seen.insert(items[i].*key).second) list.items()[i].refuse("repeats an earlier item");
  }
}

// `check` throws an Error of its own, which then gets the field's place.
template <typename Check>
auto checked_text(const JsonField& field, Check check) {
  const std::string text = field.text();
  try {
    return check(text);
  } catch (const Error& error) {
    field.refuse(fmt::format("is wrong: {}", error.what()));
  }
}

CacheUse parse_cache(const JsonField& json) {
  CacheUse use;
  use.peak_bytes = json["peak_bytes"].count();
  use.mean_bytes = json["mean_bytes"].number();
  use.policy_bytes = json["policy_bytes"].count();
  use.mean_policy_bytes = json["mean_policy_bytes"].number();
  use.number_type = json["number_type"].text();
  use.declared = flag(json["declared"]);
  return use;
}

std::vector<RecordScore> parse_scores(const JsonField& values, const JsonField& weights) {
  std::vector<RecordScore> scores;
  for (const std::string& metric : values.keys()) {
    RecordScore score{.metric = metric, .value = values[metric].number()};
    if (weights.present() && weights[metric].present()) score.weight = weights[metric].number();
    if (score.weight <= 0) weights[metric].refuse("should be above 0");
    scores.push_back(std::move(score));
  }
  return scores;
}

PairedDifference parse_difference(const JsonField& json) {
  return {.n = json["n"].small_count(),
          .lost = json["lost"].small_count(),
          .gained = json["gained"].small_count(),
          .difference = parse_interval(json, "difference"),
          .mcnemar_p = json["mcnemar_p"].if_present(&JsonField::number)};
}

CellMetric parse_metric(const std::string& name, const JsonField& json) {
  CellMetric metric;
  metric.name = name;
  metric.n = json["n"].small_count();
  metric.score = parse_interval(json);
  metric.standard_error = json["standard_error"].if_present(&JsonField::number);
  metric.vs_full = json["vs_full"].if_present(parse_difference);
  return metric;
}

DepthScore parse_depth(const JsonField& json) {
  return {json["from"].number(), json["to"].number(), json["n"].small_count(),
          parse_interval(json)};
}

CellWarning parse_warning(const JsonField& json) {
  return {json["code"].text(), json["text"].text(),
          json["samples"].if_present(&JsonField::small_count)};
}

GenerationChange parse_generation_change(const JsonField& json) {
  return {json["n"].small_count(),
          json["length_ratio"].number(),
          json["diverged_share"].number(),
          json["median_first_divergence"].if_present(&JsonField::number),
          json["length_ratio_low"].if_present(&JsonField::number),
          json["length_ratio_high"].if_present(&JsonField::number)};
}

CellGeneration parse_generation(const JsonField& json) {
  return {json["mean_tokens"].number(), json["hit_cap_share"].number(), json["loop_share"].number(),
          json["vs_full"].if_present(parse_generation_change)};
}

CellSurvival parse_survival(const JsonField& json) {
  return {json["n"].small_count(), json["mean"].share(),
          json["when_right"].if_present(&JsonField::share),
          json["when_lost"].if_present(&JsonField::share)};
}

CellFailures parse_failures(const JsonField& json) {
  const CellFailures failures{json["also_uncompressed"].small_count(),
                              json["evicted"].small_count(), json["partly_evicted"].small_count(),
                              json["kept"].small_count(), json["unknown"].small_count()};
  const int64_t sum = int64_t{failures.also_uncompressed} + failures.evicted +
                      failures.partly_evicted + failures.kept + failures.unknown;
  if (sum != json["total"].small_count()) json["total"].refuse("should be the sum of the others");
  return failures;
}

Cell parse_cell(const JsonField& json) {
  Cell cell;
  cell.key = parse_cell_key(json);
  if (json["reference"].present()) cell.reference = json["reference"].text();
  cell.n = json["n"].small_count();
  for (const std::string& name : json["metrics"].keys()) {
    cell.metrics.push_back(parse_metric(name, json["metrics"][name]));
  }
  const JsonField cache = json["cache"];
  if (cache["peak_bytes"].present()) {
    cell.cache = {parse_cache(cache), cache["shown_bytes"].number(),
                  cache["ratio_to_full"].if_present(&JsonField::number)};
  }
  cell.evicted = cache["evicted"].if_present(&JsonField::number);
  cell.tie_share = cache["tie_share"].if_present(&JsonField::share);
  cell.median_budget_entries = json["median_budget_entries"].if_present(&JsonField::number);
  cell.protected_share = json["protected_share"].if_present(&JsonField::number);
  cell.by_depth = json["by_depth"].list(parse_depth);
  cell.warnings = json["warning_details"].list(parse_warning);
  cell.generation = json["generation"].if_present(parse_generation);
  cell.survival = json["needle_survival"].if_present(parse_survival);
  cell.failures = json["failures"].if_present(parse_failures);
  return cell;
}

TaskDescription parse_task(const JsonField& json) {
  TaskDescription task;
  task.name = json["name"].text();
  task.is_probe = json["probe"].boolean();
  task.metrics = json["metrics"].list(parse_description);
  if (task.metrics.empty()) json["metrics"].refuse("should list at least one metric");
  require_distinct(json["metrics"], task.metrics, &MetricDescription::name);
  task.fewshot = json["fewshot"].small_count();
  task.warnings = json["warnings"].list(&JsonField::text);
  const JsonField data = json["data"];
  task.data_source = data["source"].text();
  task.data_digest = data["digest"].text();
  task.items = data["n"].if_present(&JsonField::count);
  task.official_items = data["official_n"].if_present(&JsonField::count);
  return task;
}

InapplicableCell parse_inapplicable(const JsonField& json) {
  return {parse_cell_key(json), json["reason"].text()};
}

Shard parse_shard(const JsonField& json) {
  return {json["index"].small_count(), json["count"].small_count()};
}

void check_version(const JsonField& field) {
  if (!field.present()) field.refuse("is missing, so this is not the report of a kvstress run");
  if (field.count() <= kSchemaVersion) return;
  field.refuse(fmt::format("is {}, but this kvstress reads up to {}; use a newer kvstress",
                           field.count(), kSchemaVersion));
}

}  // namespace

CellKey parse_cell_key(const JsonField& json) {
  CellKey key;
  key.task = json["task"].text();
  key.length = json["length"].if_present(&JsonField::small_count);
  key.policy = json["policy"].text();
  if (json["budget"].present()) {
    key.budget = checked_text(json["budget"], [](auto text) { return Budget(text).text(); });
  }
  if (json["regime"].present()) key.regime = checked_text(json["regime"], parse_regime);
  return key;
}

NeedleSurvival parse_needle_survival(const JsonField& json) {
  const JsonField detail = json["needle_detail"];
  return {json["needle_survival"].share(), detail["weakest_answer"].share(),
          detail["statement"].share(), detail["statement_at_end"].share()};
}

// JSON has no infinity, so null stands for it.
Interval parse_interval(const JsonField& json, std::string_view value_key) {
  const auto number = [&](std::string_view key, double if_null) {
    if (!json.has(key)) json[key].refuse("is missing");
    return json[key].if_present(&JsonField::number).value_or(if_null);
  };
  return {number(value_key, kInfinity), number("low", -kInfinity), number("high", kInfinity)};
}

MetricDescription parse_description(const JsonField& json) {
  const std::string kind = json["kind"].text();
  for (size_t i = 0; i < kMetricKindNames.size(); ++i) {
    if (kind != kMetricKindNames[i]) continue;
    return {json["name"].text(), static_cast<MetricKind>(i), json["higher_is_better"].boolean()};
  }
  json["kind"].refuse(fmt::format("is \"{}\", which this version does not know", kind));
}

SampleRecord parse_record(std::string_view line, std::string_view source, size_t line_number) {
  const JsonField json = JsonField::parse(line, source, line_number);
  SampleRecord record;
  record.cell = parse_cell_key(json);
  if (json["reference"].present()) record.reference = json["reference"].text();
  record.sample = json["sample"].small_count();
  record.item = json["item"].if_present(&JsonField::small_count);
  record.shots = json["shots"].list(&JsonField::small_count);
  record.depth = json["depth"].if_present(&JsonField::share);
  record.prompt_sha256 = json["prompt_sha256"].text();
  record.prompt_tokens = json["prompt_tokens"].if_present(&JsonField::small_count);
  record.expected = json["expected"].list(&JsonField::text);
  record.output = json["output"].if_present(&JsonField::text);
  record.output_ids = json["output_ids"].list(&JsonField::small_count);
  record.loglikelihoods = json["loglikelihoods"].list(&JsonField::number);
  record.scores = parse_scores(json["scores"], json["weights"]);
  record.evicted = json["evicted"].if_present(&JsonField::count);
  record.evicted_by_ties = json["evicted_by_ties"].if_present(&JsonField::count);
  record.quantised = json["quantised"].if_present(&JsonField::count);
  if (json["needle_survival"].present()) record.needle_survival = parse_needle_survival(json);
  record.cache = json["cache"].if_present(parse_cache);
  record.budget_entries = json["budget_entries"].if_present(&JsonField::small_count);
  record.protection_fills_budget = flag(json["protection_fills_budget"]);
  record.hit_cap = flag(json["hit_cap"]);
  // The two are written only beside an output, so a merge would lose them.
  if (!record.output && (record.hit_cap || !record.output_ids.empty())) {
    json["output"].refuse("is missing, although the record has output_ids or hit_cap");
  }
  record.answered_before_compression =
      json["answered_before_compression"]
          .if_present(&JsonField::boolean)
          .value_or(presumably_answered_before_compression(record));
  record.from_server = flag(json["from_server"]);
  record.answered_as = json["answered_as"].if_present(&JsonField::text).value_or("");
  record.reply_logprob = json["reply_logprob"].if_present(&JsonField::number);
  record.warnings = json["warnings"].list(&JsonField::text);
  return record;
}

Report parse_report(std::string_view text, std::string_view source) {
  const JsonField json = JsonField::parse(text, source);
  check_version(json["schema_version"]);
  Report report;
  report.schema_version = json["schema_version"].small_count();
  report.config_json = json["config"].object_text();
  report.model_json = json["model"].object_text();
  report.environment_json = json["environment"].object_text();
  report.model_name = json["model_name"].text();
  for (const std::string& name : json["settings"].keys()) {
    report.settings.push_back({name, json["settings"][name].text()});
  }
  report.finished = json["finished"].boolean();
  report.shard = json["shard"].if_present(parse_shard);
  report.mixed = json["mixed"].boolean();
  report.warnings = json["warnings"].list(&JsonField::text);
  report.tasks = json["tasks"].list(parse_task);
  require_distinct(json["tasks"], report.tasks, &TaskDescription::name);
  for (const JsonField& cell : json["cells"].items()) {
    checked_text(cell["task"], [&](auto name) { report.task(name); });
    report.cells.push_back(parse_cell(cell));
  }
  require_distinct(json["cells"], report.cells, &Cell::key);
  report.not_applicable = json["not_applicable"].list(parse_inapplicable);
  migrate_report(report);
  drop_foreign_comparisons(report);
  return report;
}

}  // namespace kvstress
