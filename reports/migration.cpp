#include "reports/migration.h"

#include <algorithm>

#include "common/error.h"
#include "common/json.h"
#include "common/policy_defaults.h"

namespace kvstress {
namespace {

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

}  // namespace

void migrate_config(Json& config) {
  if (!is_outdated(config)) return;
  config["kv"] = kKvOfFormat1;
  config["policy_defaults"] = Json::array({kOldDefaults});
}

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

}  // namespace kvstress
