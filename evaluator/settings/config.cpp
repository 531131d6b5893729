#include "evaluator/settings/config.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/options.h"
#include "common/text.h"
#include "evaluator/settings/run_settings.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

constexpr int kMaxCellsOfSet = 10'000;  // Of one task and length.
constexpr int kMaxCells = 100'000;
// Past this, the index of records alone would take gigabytes.
constexpr int64_t kMaxRunRecords = 50'000'000;

template <typename Item>
bool holds_all(const std::vector<Item>& list, const std::vector<Item>& items) {
  return std::ranges::all_of(items, [&](const Item& item) { return holds(list, item); });
}

// For each axis, whether `outer` has all that `inner` has.
std::array<bool, 6> covered_axes(const Grid& outer, const Grid& inner) {
  const bool comparable = outer.samples.has_value() == inner.samples.has_value();
  return {holds_all(outer.tasks, inner.tasks),       holds_all(outer.lengths, inner.lengths),
          holds_all(outer.policies, inner.policies), holds_all(outer.budgets, inner.budgets),
          holds_all(outer.regimes, inner.regimes),   comparable && outer.samples >= inner.samples};
}

bool covers(const Grid& outer, const Grid& inner) {
  const auto covered = covered_axes(outer, inner);
  return std::find(covered.begin(), covered.end(), false) == covered.end();
}

// The union of two grids is a grid if one covers the other, or if they differ on one axis alone.
bool union_is_grid(const Grid& a, const Grid& b) {
  if (a.samples.has_value() != b.samples.has_value()) return false;
  const auto a_covers = covered_axes(a, b);
  const auto b_covers = covered_axes(b, a);
  int differing = 0;
  for (size_t axis = 0; axis < a_covers.size(); ++axis) {
    differing += a_covers[axis] && b_covers[axis] ? 0 : 1;
  }
  return covers(a, b) || covers(b, a) || differing == 1;
}

void widen(Grid& grid, const Grid& other) {
  add_all_new(grid.tasks, other.tasks);
  add_all_new(grid.lengths, other.lengths);
  add_all_new(grid.policies, other.policies);
  add_all_new(grid.budgets, other.budgets);
  add_all_new(grid.regimes, other.regimes);
  grid.samples = std::max(grid.samples, other.samples);
}

constexpr int64_t kMaxShards = 1'000'000;

Shard slurm_shard(const EnvironmentLookup& lookup) {
  const auto read = [&](const char* name) {
    const char* text = lookup(name);
    if (text == nullptr) {
      throw Error("--shard auto needs a Slurm job array, but {} is not set; use --shard I/N", name);
    }
    const int64_t value = parse_integer(text).value_or(-1);
    if (value < 0 || value > INT32_MAX) {
      throw Error("--shard auto: {} is \"{}\", not a whole number", name, text);
    }
    return value;
  };
  const int64_t id = read("SLURM_ARRAY_TASK_ID");
  const int64_t first = read("SLURM_ARRAY_TASK_MIN");
  const int64_t last = read("SLURM_ARRAY_TASK_MAX");
  const int64_t count = read("SLURM_ARRAY_TASK_COUNT");
  // Slurm reports a step of 1 for lists such as 0,2,4, so the step is worked out from the range.
  const int64_t step = count > 1 ? (last - first) / (count - 1) : 1;
  if (count < 1 || step < 1 || first + step * (count - 1) != last || id < first || id > last ||
      (id - first) % step != 0) {
    throw Error(
        "--shard auto needs evenly spaced array indices, as in --array=0-7, but this is index {} "
        "of {} between {} and {}; use --shard I/N",
        id, count, first, last);
  }
  return {static_cast<int>((id - first) / step), static_cast<int>(count)};
}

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

std::string Device::text() const {
  constexpr std::array kNames = {"auto", "cpu", "cuda", "mps"};
  return index ? fmt::format("{}:{}", kNames.at(kind), *index) : kNames.at(kind);
}

bool is_chosen(const RunConfig& config, std::string_view setting) {
  return holds(config.given, setting) || holds(config.given, kAllOfReport);
}

std::vector<std::string> defaults_in_use(const std::vector<std::string>& defaults,
                                         const RunConfig& config) {
  std::vector<std::string> used;
  for (const Grid& grid : config.grids) add_all_new(used, defaults_in_use(defaults, grid.policies));
  std::sort(used.begin(), used.end());
  return used;
}

void join_defaults(RunConfig& config, const RunConfig& other) {
  config.policy_defaults = defaults_in_use(config.policy_defaults, config);
  add_all_new(config.policy_defaults, defaults_in_use(other.policy_defaults, other));
  config.labels.append(other.labels);
}

void add_grid(std::vector<Grid>& grids, Grid grid) {
  for (const Grid& known : grids) {
    if (covers(known, grid)) return;
  }
  grids.push_back(std::move(grid));
  // A widened grid may take in one that it could not before, so each union starts the search over.
  for (size_t later = 1; later < grids.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      if (!union_is_grid(grids[earlier], grids[later])) continue;
      widen(grids[earlier], grids[later]);
      grids.erase(grids.begin() + static_cast<ptrdiff_t>(later));
      later = 0;
    }
  }
}

void check_sweep_size(const RunConfig& config) {
  if (config.grids.size() > kMaxGrids) {
    throw Error("the run has more than the limit of {} extensions; start another", kMaxGrids - 1);
  }
  size_t cells = 0;
  for (const Grid& grid : config.grids) {
    const size_t of_set = grid.policies.size() * grid.budgets.size() * grid.regimes.size();
    if (of_set > kMaxCellsOfSet) {
      throw Error(
          "{} policies x {} budgets x {} regimes are more than the limit of {} cells for one task "
          "and length; split the sweep into several runs",
          grid.policies.size(), grid.budgets.size(), grid.regimes.size(), kMaxCellsOfSet);
    }
    cells += grid.tasks.size() * grid.lengths.size() * of_set;
    if (cells > kMaxCells) {
      throw Error(
          "with {} tasks x {} lengths x {} cells, the run has more than the limit of {} cells; "
          "split the sweep into several runs",
          grid.tasks.size(), grid.lengths.size(), of_set, kMaxCells);
    }
  }
}

void check_stopping_rule(const RunConfig& config) {
  if (!config.until_decided) {
    if (!config.max_drop && !config.metric) return;
    throw Error("--{} is only for --until-decided; {}", config.metric ? "metric" : "max-drop",
                config.metric ? "--metrics adds metrics to a run" : "`gate` judges any other run");
  }
  if (!(config.max_drop.value_or(0) > 0)) {
    throw Error(
        "--until-decided needs a --max-drop above 0, such as 0.05: no samples can show a drop of "
        "0");
  }
  if (!config.shard.is_whole())
    throw Error("--until-decided judges all of a cell's samples together, so it takes no shard");
}

void check_sampling(const Sampling& sampling) {
  const char* flag = sampling.top_k > 0     ? "top-k"
                     : sampling.top_p < 1   ? "top-p"
                     : sampling.min_p > 0   ? "min-p"
                     : sampling.repeats > 1 ? "repeats"
                                            : nullptr;
  if (flag == nullptr || sampling.is_on()) return;
  throw Error("--{} needs a --temperature above 0, such as 0.6: without one, replies are greedy",
              flag);
}

void require_one_grid(const RunConfig& config, std::string_view command) {
  if (config.grids.size() == 1) return;
  throw Error("--config holds several grids of cells, and `{}` takes one; give it as flags",
              command);
}

void check_record_count(int64_t records) {
  if (records <= kMaxRunRecords) return;
  throw Error("{} records (samples times cells) are more than the {} that a run may hold", records,
              kMaxRunRecords);
}

Shard parse_shard(std::string_view text, const EnvironmentLookup& lookup) {
  if (ascii_lower(trim(text)) == "auto") return slurm_shard(lookup);
  const std::vector<std::string> parts = split(text, '/');
  const int64_t index = parse_integer(trim(parts[0])).value_or(-1);
  const int64_t count = parts.size() == 2 ? parse_integer(trim(parts[1])).value_or(0) : 0;
  if (index < 0 || count < 1 || count > kMaxShards) {
    throw Error("cannot read the shard \"{}\"; write I/N, such as 0/4, or auto", text);
  }
  if (index >= count) {
    throw Error("there is no shard {}: shards count from 0, so the last is {}/{}", text, count - 1,
                count);
  }
  return {static_cast<int>(index), static_cast<int>(count)};
}

Shard parse_shard(std::string_view text) {
  return parse_shard(text, [](const char* name) { return std::getenv(name); });
}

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
