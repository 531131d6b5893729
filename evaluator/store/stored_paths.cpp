#include "evaluator/store/stored_paths.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// As it is, if it is found nowhere: whatever opens it says so, unless a flag replaces it first.
fs::path located(const fs::path& path, const fs::path& report) {
  std::error_code error;
  if (path.is_absolute() || fs::exists(path, error)) return path;
  for (fs::path folder = fs::weakly_canonical(fs::absolute(report), error);
       folder.has_relative_path();) {
    folder = folder.parent_path();
    if (fs::exists(folder / path, error)) return "." / fs::proximate(folder, error) / path;
  }
  return path;
}

// A model's id, and a filler's name such as c4, are never stored with a leading dot.
bool is_relative_path(std::string_view name) { return name.starts_with('.'); }

}  // namespace

void locate_stored_paths(RunConfig& config, const fs::path& report) {
  if (is_relative_path(config.model)) config.model = located(config.model, report);
  if (is_relative_path(config.filler)) config.filler = located(config.filler, report);
  if (config.data_dir) config.data_dir = located(*config.data_dir, report);
}

}  // namespace kvstress
