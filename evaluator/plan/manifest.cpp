#include "evaluator/plan/manifest.h"

#include "common/error.h"
#include "common/files.h"
#include "evaluator/settings/run_settings.h"
#include "records/run_files.h"

namespace kvstress {

namespace fs = std::filesystem;

std::string PlannedSet::name() const {
  return length ? fmt::format("{} at length {}", task, *length) : task;
}

PlannedSet& planned_set(std::vector<PlannedSet>& plan, const std::string& task,
                        std::optional<int> length) {
  for (PlannedSet& set : plan) {
    if (set.task == task && set.length == length) return set;
  }
  return plan.emplace_back(PlannedSet{.task = task, .length = length});
}

std::optional<Manifest> read_manifest(const fs::path& folder) {
  const fs::path report = folder / kReportFile;
  std::error_code error;
  refuse_if_forbidden(report);
  if (fs::exists(report, error)) {
    Manifest manifest = to_manifest(read_report(report), report.string());
    locate_stored_paths(manifest.config, report);
    return manifest;
  }
  if (fs::file_size(folder / kSamplesFile, error) > 0 && !error) {
    throw Error(
        "{} has a {} but no {}, so what made those records is unknown; restore it or use "
        "another folder",
        folder.string(), kSamplesFile, kReportFile);
  }
  return std::nullopt;
}

}  // namespace kvstress
