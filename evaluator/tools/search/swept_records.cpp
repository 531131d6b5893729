#include "evaluator/tools/search/swept_records.h"

#include <fmt/core.h>

#include <numeric>

#include "common/lists.h"
#include "records/run_files.h"

namespace kvstress {

SweptRecords::SweptRecords(OpenRun& run, RunWriter& writer, const RunObserver& observer)
    : run_(run), writer_(writer), observer_(observer), memory_(run.memory()) {
  scan_journal(run.folder / kSamplesFile, [&](const SampleRecord& record, LinePlace /*place*/) {
    records_[record.cell][record.sample] = record;
  });
}

// The cells that want the same samples of a set go through one sweep, which reads each sample once.
void SweptRecords::evaluate(std::span<const SampleRange> ranges) {
  std::map<std::pair<int, int>, std::vector<PlannedSet>> parts;
  for (const auto& [cell, first, end] : ranges) {
    PlannedSet& part = planned_set(parts[{first, end}], cell.task, cell.length);
    part.samples = end;
    part.only.resize(end - first);
    std::iota(part.only.begin(), part.only.end(), first);
    add_new(part.cells, cell);
  }
  for (const auto& [samples, sets] : parts) {
    for (const PlannedSet& part : sets) sweep(part);
  }
}

const SampleRecord& SweptRecords::record(const CellKey& cell, int sample) const {
  return records_.at(cell).at(sample);
}

void SweptRecords::sweep(const PlannedSet& part) {
  const Preparation& preparation = *run_.preparation;
  const SetSweep sweep = preparation.sweep_of(part, writer_.index());
  if (sweep.pending() == 0) return;
  if (sets_that_fit_.insert(part.name()).second) {
    memory_.require(sweep.estimate(preparation.model()).least_cache_bytes, part.name());
  }
  if (!engine_) engine_.emplace(preparation.model(), run_.weights, std::move(run_.backend));

  const int samples = static_cast<int>(part.only.size());
  RunProgress progress{.set = fmt::format("{}, from sample {}", part.name(), part.only[0]),
                       .samples_done = samples - sweep.pending(),
                       .samples = samples};
  const auto tell = [&] {
    progress.fraction = static_cast<double>(progress.samples_done) / samples;
    progress.scores = running_scores(writer_.index(), part.cells);
    observer_.progress(progress);
  };
  tell();
  sweep.run(*engine_, {.cache_limit_bytes = memory_.cache_limit_bytes(), .on_progress = tell},
            [&](std::span<const SampleRecord> records) {
              writer_.append(records);
              for (const SampleRecord& record : records) {
                records_[record.cell][record.sample] = record;
              }
              ++progress.samples_done;
            });
}

}  // namespace kvstress
