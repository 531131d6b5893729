// A run's settings from a file: a JSON object of them, or the report of a stored run.
#include <algorithm>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "evaluator/settings/run_settings.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

RunConfig read_config_object(const Json& object, SettingsFile file, const Settings& own) {
  // `plan` follows from the settings, and `extensions` are read below.
  file.skipped = {"plan", "extensions"};
  RunConfig config;
  read_settings(object, own + run_settings(config), file);
  const auto grid_of = [&](const RunConfig& part) {
    const Grid& grid = part.grids[0];
    const bool is_served = !config.endpoints.empty() && !holds(part.given, "policies");
    return is_served ? Grid{grid.tasks, grid.lengths, {}, {}, {}, grid.samples} : grid;
  };
  config.grids[0] = grid_of(config);
  file.source = SettingValue::Source::kStored;
  for (const Json& extension : object.value("extensions", Json::array())) {
    RunConfig extended;
    read_settings(extension, run_settings(extended), file);
    config.grids.push_back(grid_of(extended));
    if (config.grids.size() > kMaxGrids) {
      throw Error("{} has more than the limit of {} extensions", file.name, kMaxGrids - 1);
    }
  }
  return config;
}

std::optional<Precision> stored_precision(const Json& environment, const fs::path& report) {
  const JsonField json =
      JsonField::parse(dump_json(environment), report.string(), {}, "environment");
  std::string simd;
  std::string engine;
  json("simd", simd, kMayLack);
  json("engine", engine, kMayLack);
  return precision_of_origin(simd, engine);
}

// A model's id, and a filler's name such as c4, are never stored with a leading dot.
bool is_relative_path(std::string_view name) { return name.starts_with('.'); }

// The current folder, or the nearest one above the report from which more of the paths are found.
// One folder serves for all, so a stray file of the same name is not mixed in.
fs::path starting_folder(std::span<const fs::path> paths, const fs::path& report) {
  std::error_code error;
  const auto found_from = [&](const fs::path& folder) {
    return std::ranges::count_if(paths, [&](const fs::path& path) {
      // Runs are often named after their model or data.
      return fs::exists(folder / path, error) && !fs::exists(folder / path / kReportFile, error);
    });
  };
  fs::path best = ".";
  for (fs::path folder = fs::weakly_canonical(fs::absolute(report), error);
       folder.has_relative_path();) {
    folder = folder.parent_path();
    if (found_from(folder) > found_from(best)) best = "." / fs::proximate(folder, error);
  }
  return best;
}

}  // namespace

RunConfig config_from_json(const Json& object, std::string_view source) {
  return read_config_object(object, {std::string(source), SettingValue::Source::kStored}, {});
}

RunConfig read_run_config(const fs::path& path, const Settings& own) {
  std::error_code error;
  const fs::path file = fs::is_directory(path, error) ? path / kReportFile : path;
  Json json = read_json_file(file);
  const bool is_report = json.contains("config") && json.contains("cells");
  if (is_report) migrate_config(json["config"]);
  const Json& object = is_report ? json["config"] : json;
  if (object.contains("plan") && !object.contains("tasks")) {
    throw Error("{} is the report of scored predictions, which `run` cannot repeat", file.string());
  }
  if (!is_report) return read_config_object(object, {file.string()}, own);
  RunConfig config =
      read_config_object(object, {file.string(), SettingValue::Source::kStored}, own);
  locate_stored_paths(config, file);
  if (json.contains("environment"))
    config.execution.precision = stored_precision(json["environment"], file);
  if (json.contains("labels"))
    JsonField::parse(dump_json(json["labels"]), file.string(), {}, "labels").bind(config.labels);
  // A report lists every setting, asked for or not. So its samples can be put to servers.
  if (config.endpoints.empty()) config.given = {std::string(kAllOfReport)};
  return config;
}

void locate_stored_paths(RunConfig& config, const fs::path& report) {
  std::vector<fs::path> paths;
  if (is_relative_path(config.model)) paths.emplace_back(config.model);
  if (is_relative_path(config.filler)) paths.emplace_back(config.filler);
  if (config.data_dir && config.data_dir->is_relative()) paths.push_back(*config.data_dir);
  const fs::path start = starting_folder(paths, report);
  if (start == ".") return;
  const auto moved = [&](std::string_view path) {
    return start / path.substr(path.starts_with("./") ? 2 : 0);
  };
  if (is_relative_path(config.model)) config.model = moved(config.model);
  if (is_relative_path(config.filler)) config.filler = moved(config.filler);
  if (config.data_dir) config.data_dir = moved(config.data_dir->string());
}

}  // namespace kvstress
