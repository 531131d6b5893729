// Which tables a report has, and in what order. Each kind is a function from a run to its tables.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "reports/tables/table.h"

namespace kvstress {

std::vector<std::string> table_kind_names();
// kBrief: unless tables or metrics are asked for, a benchmark's table stands for those of its
// tasks.
enum class Detail { kWhole, kBrief };
std::vector<TableSection> table_sections(std::span<const StoredRun> runs,
                                         const ReportOptions& options,
                                         Detail detail = Detail::kWhole);

// How to read these tables.
std::string legend_of(const std::vector<TableSection>& sections);

// For each view and measure of memory: a row per cell, with its score, its difference from `full`
// and its memory.
std::vector<Table> cell_tables(std::span<const View> views);
// For each view and reference: the cells by rising memory, with the best at each size marked.
std::vector<Table> ranking_tables(std::span<const View> views);
// A row per compressed cell of a probe: its needles' survival, and its failures by kind.
std::vector<Table> needle_tables(std::span<const View> views);
// For each suite and measure of memory: a row per method, and a column per task and for their mean.
std::vector<Table> suite_tables(const StoredRun& run);
// For each of leading_boards() and measure of memory: a row per policy, and a column per budget.
std::vector<Table> average_tables(const StoredRun& run);

// For each task and length that has graded metrics besides its main one: a row per cell.
std::vector<Table> graded_tables(const Report& report);
// For a table that shows a KL divergence.
void note_kl_floor(Table& table, std::span<const Cell* const> cells);

// For each generative task and length: a row per cell, with how its replies differ from full's.
std::vector<Table> generation_tables(const Report& report);
std::vector<Table> long_reply_tables(const Report& report);
// Each policy's paired differences from `full`, with a row per task and a column per budget.
std::vector<Table> budget_tables(std::span<const View> whole_views);
// Tasks against methods, with the fewer of the two across, in tables of a few columns each.
std::vector<Table> tasks_side_by_side(std::span<const View> views);
// For RULER's tasks: a row per method, with its mean at each length and its effective length.
std::vector<Table> effective_length_tables(const StoredRun& run);
// For each view that several runs have: a row per method and a column per run.
std::vector<Table> runs_side_by_side(std::span<const StoredRun> runs, const ReportOptions& options);

}  // namespace kvstress
