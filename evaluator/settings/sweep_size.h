// The limits on how many cells and records a run may have.
#pragma once

#include "evaluator/settings/config.h"

namespace kvstress {

constexpr int kMaxGrids = 1000;
constexpr int kMaxCellsOfSet = 10'000;  // Of one task and length.
constexpr int kMaxCells = 100'000;
// Past this, the index of records alone would take gigabytes.
constexpr int64_t kMaxRunRecords = 50'000'000;

// Counts every combination of a grid's lists, whether or not it applies.
void check_sweep_size(const RunConfig& config);
// For the commands that would pass over a run's extensions.
void require_one_grid(const RunConfig& config, std::string_view command);
void check_record_count(int64_t records);

}  // namespace kvstress
