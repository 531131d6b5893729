// The single checks of a gate: one limit on one cell.
#pragma once

#include <vector>

#include "evaluator/gate/evidence.h"
#include "evaluator/gate/gate.h"
#include "evaluator/gate/indexed_run.h"

namespace kvstress {

// The verdict on a cell against its own `full`. In all three, `limits.max_drop` is set.
Check check_drop(const CellKey& cell, const Evidence& evidence, const Limits& limits);
Check check_against_full(const IndexedRun& run, const Cell& cell, const Limits& limits);
// What that check rests on.
Evidence evidence_against_full(const IndexedRun& run, const Cell& cell,
                               const MetricDescription& metric);
// With `is_the_subject`, two runs of `full` alone differ in their compression, as two servers do.
Check check_against_twin(const IndexedRun& run, const Cell& cell, const IndexedRun& baseline,
                         bool is_the_subject, const Limits& limits);

// The floor, the ceiling and the limits on memory, as far as they are set.
std::vector<Check> check_absolute_limits(const IndexedRun& run, const Cell& cell,
                                         const Limits& limits);

}  // namespace kvstress
