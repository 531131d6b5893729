// A run's folder while records are added to it.
#pragma once

#include "evaluator/plan/manifest.h"
#include "evaluator/run/record_index.h"
#include "records/journal.h"

namespace kvstress {

// Adds records to a run's folder so that no moment is a bad one to be killed at: report.json plans
// a record before samples.jsonl holds it, and counts it only afterwards.
class RunWriter {
 public:
  // Reads the records that are there, which `manifest` must plan, and changes nothing yet. The
  // caller holds the folder's lock. Records of `outdated` policies do not count, and begin()
  // removes them.
  RunWriter(std::filesystem::path folder, Manifest manifest,
            std::vector<std::string> outdated = {});

  const Manifest& manifest() const { return manifest_; }
  const RecordIndex& index() const { return index_; }

  // Marks the run as unfinished and repairs the journal's end. The members below need this first.
  void begin();
  // Records that the run already has are passed over.
  void append(std::span<const SampleRecord> records);
  // The cell is then finished with its first `samples`.
  void stop_early(const CellKey& cell, int samples);
  // Brings report.json up to date, if that can be done. For use when the work has failed.
  void save_if_possible() noexcept;
  // Sorts the records and writes the report, which is finished unless records are missing.
  Report finish();

 private:
  using Clock = std::chrono::steady_clock;

  void remove_outdated();
  Report write_report(bool finished);

  std::filesystem::path folder_;
  Manifest manifest_;
  std::vector<std::string> outdated_;
  RecordIndex index_;
  int64_t intact_bytes_;
  std::optional<Journal> journal_;
  bool index_matches_journal_ = true;
  Clock::time_point next_report_;
};

}  // namespace kvstress
