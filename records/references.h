// Which `full` a cell is compared with. Only one that the same runner answered will do: against
// another's, a difference measures the two programs, and not the compression.
#pragma once

#include <optional>
#include <string_view>

#include "records/run.h"

namespace kvstress {

enum class RunnerKind { kEngine, kServer, kPredictions };

// The `device` of a run's environment, where the engine did not answer.
constexpr std::string_view kServerDevice = "server";
constexpr std::string_view kPredictionsDevice = "predictions";

RunnerKind runner_of(const SampleRecord& record);
RunnerKind runner_of_device(std::string_view device);

// The reference of a cell whose own `full` the run does not have. No cell has this name.
constexpr std::string_view kUnknownReference = "full@unknown";

// What a cell must say of its reference, unless that is `full` and is there.
std::optional<CellWarning> reference_note(const Cell& cell, bool has_reference);

// The order of one task's cells: by length and then by reference, each before the cells that are
// compared with it.
bool is_listed_before(const Cell& a, const Cell& b);

// Format 1 kept one `full` in a merge, and compared every cell with it. This takes those
// comparisons away from the cells whose own it is not.
void drop_foreign_comparisons(Report& report);
// The same for a record of the run that has this report.
void drop_foreign_reference(const Report& report, SampleRecord& record);

}  // namespace kvstress
