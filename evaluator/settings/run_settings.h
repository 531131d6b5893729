// The settings of a run, and all that follows from their one table: flags, config files, the
// `config` of report.json, the line above a report's tables, and what a resumed run must keep.
#pragma once

#include <initializer_list>

#include "evaluator/settings/config.h"
#include "evaluator/settings/setting.h"

namespace kvstress {

enum class SettingGroup {
  kSamples,  // The model, and all that decides a run's samples.
  kCells,
  kSampling,
  kMetrics,  // What is measured, and for how long.
  kMachine,
  kServers,
  kFolder,  // What the run's folder holds.
  kNoFlag,
};

// They read into `config`, which must outlive them, and enter their names in its `given`.
Settings run_settings(RunConfig& config);
Settings run_settings(RunConfig& config, SettingGroup group);
Settings run_settings(RunConfig& config, std::initializer_list<std::string_view> names);

// The types that can be a whole run's: all but KIVI's, which combine with no eviction.
std::vector<std::string> run_kv_names();

// As getenv: null if the variable is not set.
using EnvironmentLookup = std::function<const char*(const char*)>;
// "I/N", or "auto" for this task's place in a Slurm job array.
Shard parse_shard(std::string_view text, const EnvironmentLookup& lookup);
Shard parse_shard(std::string_view text);

// The `config` of report.json.
Json config_to_json(const RunConfig& config);
RunConfig config_from_json(const Json& object, std::string_view source);
// Those that stand above a report's tables.
std::vector<ShownSetting> shown_settings(RunConfig config);
// Such as "seed: 1, not 0", for each setting that all parts of one run must share.
std::vector<std::string> changed_values(RunConfig before, RunConfig now);

// A JSON object of settings, or a run's report.json, or its folder. It may also hold a command's
// `own` settings, which outrank those of a run that have their names. A report also gives the
// precision of its records.
RunConfig read_run_config(const std::filesystem::path& path, const Settings& own = {});
// A report keeps relative paths as they were typed, so that it holds nothing of one machine. This
// mends the model, filler and data folder of the config in `report` for use from the current
// folder. If they are not found from there, they are looked for from each folder above the report.
void locate_stored_paths(RunConfig& config, const std::filesystem::path& report);

}  // namespace kvstress
