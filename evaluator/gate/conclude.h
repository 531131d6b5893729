// What a report opens with: the gate's verdict on each cell, the averages, and what to run next.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "evaluator/gate/indexed_run.h"
#include "reports/formats.h"

namespace kvstress {

using CellFilter = std::function<bool(const CellKey&)>;

// Drops the cells that are not chosen, and fills StoredRun::conclusions for the rest. They are
// judged by `options.max_drop` and the one metric that `options` names; failing those, by the
// run's own; and failing those, by five points of the main metric. `unread` says why the records
// were left unread, if they were.
void conclude(StoredRun& run, const ReportOptions& options = {}, const CellFilter& is_chosen = {},
              const std::optional<std::string>& unread = {});

// Sets Conclusions::next and its command from the verdicts. `manifest` is null if there are none.
void suggest_next(StoredRun& run, const Manifest* manifest, const std::string& program);

}  // namespace kvstress
