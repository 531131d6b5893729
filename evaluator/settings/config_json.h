// A run's settings as JSON: config files, and the `config` of report.json.
#pragma once

#include <functional>

#include "common/json_fwd.h"
#include "evaluator/settings/config.h"
#include "evaluator/settings/typed_setting.h"

namespace kvstress {

// The settings that a command has besides those of a run.
struct OwnSettings {
  std::vector<std::string> names;
  std::function<void(std::string_view name, const TypedSetting&)> apply;
};

RunConfig config_from_json(const Json& object, std::string_view source,
                           const OwnSettings& own = {});
Json config_to_json(const RunConfig& config);
RunConfig read_run_config(const std::filesystem::path& path, const OwnSettings& own);

// Whether the setting was typed, or comes from a config file or a report, and so is no default.
bool is_chosen(const RunConfig& config, std::string_view setting);

}  // namespace kvstress
