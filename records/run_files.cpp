#include "records/run_files.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "common/error.h"
#include "common/files.h"
#include "common/json.h"
#include "common/options.h"
#include "common/text.h"
#include "records/journal.h"
#include "records/references.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// Parses only the last line, so that a table of a large run stays quick.
void check_not_cut(const Report& report, const fs::path& file) {
  int64_t counted = 0;
  for (const Cell& cell : report.cells) counted += cell.n;
  int64_t found = 0;
  std::string last;
  size_t last_number = 0;
  visit_record_lines(file, [&](const RecordLine& line) {
    ++found;
    last = line.text;
    last_number = line.number;
  });
  if (found != counted) {
    throw Error("{} has {} records, but {} counts {}: it is cut short, or from another run",
                file.string(), found, kReportFile, counted);
  }
  if (found > 0) parse_record(last, file.string(), last_number);
}

// The cells can be shown without the records, but whoever reads them should know of the damage.
void warn_if_cut(Report& report, const fs::path& file) {
  try {
    check_not_cut(report, file);
  } catch (const Error& error) {
    report.warnings.push_back(
        {fmt::format("{}. The figures come from {} alone.", error.what(), kReportFile)});
  }
}

void require_run(const fs::path& path) {
  std::error_code ignored;
  refuse_if_forbidden(path / kReportFile);
  if (fs::is_directory(path, ignored)) {
    if (fs::exists(path / kReportFile, ignored)) return;
    throw Error("{} is not a run: it holds no {}", path.string(), kReportFile);
  }
  if (!fs::exists(path, ignored)) throw Error("there is no run at {}", path.string());
  if (folder_of_run(path) != path) return;
  throw Error("{} is not a run; name the folder that holds {} and {}", path.string(), kReportFile,
              kSamplesFile);
}

void check_counts(const StoredRun& run, const fs::path& file) {
  struct Counts {
    int in_records = 0;
    int in_report = 0;
  };
  std::map<CellKey, Counts> counts;
  for (const SampleRecord& record : run.records) ++counts[record.cell].in_records;
  for (const Cell& cell : run.report.cells) counts[cell.key].in_report = cell.n;
  for (const auto& [key, count] : counts) {
    if (count.in_records == count.in_report) continue;
    throw Error(
        "{} has {} records of {}, but {} counts {}; the two files are not from the same "
        "finished run",
        file.string(), count.in_records, key.name(), kReportFile, count.in_report);
  }
}

// What stood twice would be counted twice.
template <typename Item, typename Key>
void require_distinct(const JsonField& list, const std::vector<Item>& items, Key Item::*key) {
  std::set<Key> seen;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!seen.insert(items[i].*key).second) list.items()[i].refuse("repeats an earlier item");
  }
}

void check_version(const JsonField& field) {
  if (!field.present()) field.refuse("is missing, so this is not the report of a kvstress run");
  if (field.count() <= kSchemaVersion) return;
  field.refuse(fmt::format("is {}, but this kvstress reads up to {}; use a newer kvstress",
                           field.count(), kSchemaVersion));
}

void check_names(const Report& report, const JsonField& json) {
  require_distinct(json["tasks"], report.tasks, &TaskDescription::name);
  require_distinct(json["cells"], report.cells, &Cell::key);
  if (!report.tasks.empty()) {
    for (size_t index = 0; const JsonField& task : json["tasks"].items()) {
      require_distinct(task["metrics"], report.tasks[index++].metrics, &MetricDescription::name);
    }
  }
  for (const JsonField& cell : json["cells"].items()) {
    cell.verify("task", [&] { report.task(cell["task"].text()); });
  }
}

constexpr const char* kOldDefaults = "scissorhands:votes=recomputed";

// Servers and predictions have no cache of ours, so their configs list no policies.
bool is_outdated(const Json& config) {
  return !config.contains("kv") && (config.contains("policies") || config.contains("analyses"));
}

bool takes_old_defaults(const Cell& cell) {
  try {
    const std::string preset = kOldDefaults;
    return !defaults_in_use({&preset, 1}, {&cell.key.policy, 1}).empty();
  } catch (const Error&) {
    return false;  // An outside method's name need not be a spec.
  }
}

// Its config, and the settings that are shown above its tables.
void migrate_report(Report& report) {
  if (report.schema_version > 1) return;
  Json config = parse_json(report.config_json, "the run's config");
  if (!is_outdated(config)) return;
  migrate_config(config);
  report.config_json = dump_json(config);

  std::vector<ShownSetting> added = {{"kv", kKvOfFormat1}};
  if (std::ranges::any_of(report.cells, takes_old_defaults))
    added.push_back({"defaults", kOldDefaults});
  report.settings.insert(std::ranges::find(report.settings, "device", &ShownSetting::name),
                         added.begin(), added.end());
}

}  // namespace

std::string record_to_json(const SampleRecord& record) {
  const auto require_finite = [&](double number, std::string_view name) {
    if (std::isfinite(number)) return;
    throw Error("{}, sample {}: {} is {}, which cannot be recorded", record.cell.name(),
                record.sample, name, number);
  };
  for (const double value : record.loglikelihoods) require_finite(value, "a log-likelihood");
  for (const Score& score : record.scores) {
    require_finite(score.value, score.metric);
    require_finite(score.weight, score.metric);
  }
  require_finite(record.reply_logprob.value_or(0), "the reply's log-probability");
  return dump_json(to_json(record));
}

SampleRecord parse_record(std::string_view line, std::string_view source, size_t line_number) {
  return JsonField::parse(line, source, line_number).as<SampleRecord>();
}

std::string report_to_json(const Report& report) { return dump_json(to_json(report), 2) + "\n"; }

Report parse_report(std::string_view text, std::string_view source) {
  const JsonField json = JsonField::parse(text, source);
  check_version(json["schema_version"]);
  auto report = json.as<Report>();
  check_names(report, json);
  migrate_report(report);
  drop_foreign_comparisons(report);
  report.label_cells();
  return report;
}

Report read_report(const fs::path& file) {
  const std::string text = read_text_file(file);
  return parse_report(text, file.string());
}

fs::path folder_of_run(const fs::path& path) {
  std::error_code ignored;
  const bool is_run_file = path.filename() == kReportFile || path.filename() == kSamplesFile;
  return is_run_file && !fs::is_directory(path, ignored) ? path.parent_path() : path;
}

bool has_records(const fs::path& folder) {
  std::error_code error;
  return fs::file_size(folder / kSamplesFile, error) > 0 && !error;
}

StoredRun read_run(const fs::path& path, WithRecords with_records) {
  require_run(path);
  const fs::path folder = folder_of_run(path);
  StoredRun run;
  run.name = folder.empty() ? "." : folder.string();
  run.report = read_report(folder / kReportFile);
  const fs::path samples = folder / kSamplesFile;
  const bool finished = run.report.finished;
  if (with_records == WithRecords::kNo) {
    if (finished && fs::exists(samples)) warn_if_cut(run.report, samples);
    return run;
  }
  if ((!finished || with_records == WithRecords::kIfStored) && !fs::exists(samples)) return run;
  visit_record_lines(samples, [&](const RecordLine& line) {
    // A journal that is being written, or whose writer was killed, may end in part of a line.
    if (!finished && !line.is_ended) return;
    run.records.push_back(parse_record(line.text, samples.string(), line.number));
    drop_foreign_reference(run.report, run.records.back());
  });
  run.relabel();
  if (finished) check_counts(run, samples);
  return run;
}

void migrate_config(Json& config) {
  if (!is_outdated(config)) return;
  config["kv"] = kKvOfFormat1;
  config["policy_defaults"] = Json::array({kOldDefaults});
}

}  // namespace kvstress
