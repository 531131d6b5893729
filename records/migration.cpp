#include "records/migration.h"

#include <algorithm>
#include <cctype>
#include <climits>

#include "common/error.h"
#include "common/json.h"
#include "common/options.h"
#include "common/text.h"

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

bool SampleRecord::presumably_answered_before_compression() const {
  if (output_ids.empty() || !cache) return false;
  int early_tokens = 0;
  if (cell.regime == Regime::kStreaming) {
    early_tokens = budget_entries.value_or(0) + 2 - prompt_tokens.value_or(INT_MAX);
  } else if (cell.regime) {
    early_tokens = cell.regime == Regime::kAfterQuestion ? 1 : 0;
  } else if (cache->number_type.starts_with("kivi") ||
             ascii_lower(cell.policy).find("kv-from=answer") != std::string::npos) {
    early_tokens = 1;
  }
  if (early_tokens <= 0) return false;
  const auto may_be_one_token = [](const std::string& answer) {
    return answer.size() == 1 ||
           std::ranges::all_of(answer, [](unsigned char c) { return std::isalpha(c) != 0; });
  };
  // Unless it met the cap, a reply ends in a token that only stops it.
  return std::ssize(output_ids) <= early_tokens + (hit_cap ? 0 : 1) ||
         std::ranges::any_of(expected, may_be_one_token);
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
