// What was stored in format 1 names neither the cache's type nor Scissorhands' votes, and meant
// other defaults than today's. It is read as if it had named them.
#pragma once

#include "common/json_fwd.h"
#include "records/run.h"

namespace kvstress {

constexpr const char* kKvOfFormat1 = "f32";

// The `config` of a run's report, or of a finding. Others are left as they are.
void migrate_config(Json& config);
// Its config, and the settings that are shown above its tables.
void migrate_report(Report& report);

}  // namespace kvstress
