#include "records/references.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "common/lists.h"
#include "records/json_field.h"

namespace kvstress {
namespace {

// None if the records of several runners were joined in it.
std::optional<RunnerKind> runner_of(const Cell& cell) {
  if (cell.evicted) return RunnerKind::kEngine;
  if (cell.has_warning(WarningCode::kUnverified)) return RunnerKind::kServer;
  // Predictions have no token ids.
  return cell.generation ? std::nullopt : std::optional(RunnerKind::kPredictions);
}

// Two servers or programs each brought a `full`, and nothing says which cells came with the one
// that was kept. The merge left only this sentence.
bool had_rival(const Report& report, const Cell& full, RunnerKind runner) {
  if (runner == RunnerKind::kEngine ||
      !holds(report.warnings,
             RunWarning{
                 fmt::format("The merged runs disagree on {}; the first one's records were kept.",
                             full.key.name())})) {
    return false;
  }
  const JsonField environment = JsonField::parse(report.environment_json, "the run's environment");
  std::vector<JsonField> origins = {environment};
  if (const JsonField others = environment["mixed_with"]; others.present()) {
    for (const JsonField& origin : others.items()) origins.push_back(origin);
  }
  return std::ranges::count(origins, runner, [](const JsonField& origin) {
           return runner_of_device(origin["device"].text());
         }) > 1;
}

void drop_comparisons(Cell& cell) {
  cell.reference = kUnknownReference;
  for (CellMetric& metric : cell.metrics) metric.vs_full.reset();
  if (cell.cache) cell.cache->ratio_to_full = cell.cache->other_ratio_to_full = std::nullopt;
  if (cell.generation) cell.generation->vs_full.reset();
  if (cell.survival) cell.survival->when_lost.reset();
  if (cell.failures) cell.failures = CellFailures{.unknown = cell.failures->total()};
  std::erase_if(cell.warnings, [](const CellWarning& warning) {
    return warning.code == WarningCode::kWeakFull || warning.code == WarningCode::kFullAtChance ||
           warning.code == WarningCode::kIdenticalOutputs;
  });
  cell.warnings.push_back(*reference_note(cell, false));
}

}  // namespace

RunnerKind runner_of(const SampleRecord& record) {
  if (record.from_server) return RunnerKind::kServer;
  return record.evicted ? RunnerKind::kEngine : RunnerKind::kPredictions;
}

RunnerKind runner_of_device(std::string_view device) {
  if (device == kServerDevice) return RunnerKind::kServer;
  return device == kPredictionsDevice ? RunnerKind::kPredictions : RunnerKind::kEngine;
}

std::optional<CellWarning> reference_note(const Cell& cell, bool has_reference) {
  if (!has_reference) {
    return CellWarning{WarningCode::kNoFull,
                       "it has no `full` of its own, so it is compared with nothing"};
  }
  if (cell.reference == kFullPolicy || cell.is_reference()) return std::nullopt;
  return CellWarning{
      WarningCode::kOwnFull,
      fmt::format("it is compared with its own `full`, which is `{}`", cell.reference)};
}

bool is_listed_before(const Cell& a, const Cell& b) {
  const auto rank = [](const Cell& cell) {
    return std::tuple(cell.key.length, cell.reference != kFullPolicy,
                      cell.reference == kUnknownReference, std::string_view(cell.reference),
                      !cell.is_reference());
  };
  return rank(a) != rank(b) ? rank(a) < rank(b) : is_shown_before(a.key, b.key);
}

void drop_foreign_comparisons(Report& report) {
  if (report.schema_version > 1 || !report.mixed) return;
  for (Cell& cell : report.cells) {
    const Cell* full = report.find_cell(cell.reference_key());
    if (full == nullptr || full == &cell) continue;
    const std::optional<RunnerKind> runner = runner_of(*full);
    if (!runner || runner != runner_of(cell) || had_rival(report, *full, *runner)) {
      drop_comparisons(cell);
    }
  }
  std::ranges::sort(report.cells, [&](const Cell& a, const Cell& b) {
    const TaskDescription* one = &report.task(a.key.task);
    const TaskDescription* other = &report.task(b.key.task);
    return one != other ? one < other : is_listed_before(a, b);
  });
}

void drop_foreign_reference(const Report& report, SampleRecord& record) {
  if (report.schema_version > 1 || !report.mixed) return;
  if (const Cell* cell = report.find_cell(record.cell)) record.reference = cell->reference;
}

}  // namespace kvstress
