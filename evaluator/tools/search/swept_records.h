// A search's records: from the journal if they are there, and otherwise from the sweep.
#pragma once

#include <map>
#include <set>

#include "evaluator/run/open_run.h"
#include "evaluator/run/run.h"
#include "evaluator/run/run_writer.h"
#include "evaluator/tools/search/boundary.h"

namespace kvstress {

class SweptRecords final : public RecordSource {
 public:
  // The writer has begun. All must outlive this.
  SweptRecords(OpenRun& run, RunWriter& writer, const RunObserver& observer);

  void evaluate(std::span<const SampleRange> ranges) override;
  const SampleRecord& record(const CellKey& cell, int sample) const override;

 private:
  void sweep(const PlannedSet& part);

  OpenRun& run_;
  RunWriter& writer_;
  const RunObserver& observer_;
  MemoryPlan memory_;
  std::optional<Engine> engine_;  // Loaded at first need, and once.
  std::set<std::string> sets_that_fit_;
  std::map<CellKey, std::map<int, SampleRecord>> records_;
};

}  // namespace kvstress
