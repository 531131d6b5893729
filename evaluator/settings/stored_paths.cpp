#include "evaluator/settings/stored_paths.h"

#include <algorithm>

#include "records/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// A model's id, and a filler's name such as c4, are never stored with a leading dot.
bool is_relative_path(std::string_view name) { return name.starts_with('.'); }

// The current folder, or the nearest one above the report from which more of the paths are found.
// One folder serves for all, so a stray file of the same name is not mixed in.
fs::path starting_folder(std::span<const fs::path> paths, const fs::path& report) {
  std::error_code error;
  const auto found_from = [&](const fs::path& folder) {
    return std::count_if(paths.begin(), paths.end(), [&](const fs::path& path) {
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
