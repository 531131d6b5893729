#include "evaluator/run/run_writer.h"

#include <algorithm>
#include <tuple>

#include "common/files.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

namespace fs = std::filesystem;

// An unfinished report is refreshed this often, or less if that would take over 1% of the time.
constexpr std::chrono::seconds kReportEvery{60};
constexpr int kWorkPerReport = 100;

// What a writer that was killed left behind.
void remove_drafts(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().filename();
    const std::string target = name.stem().stem().string();
    if (name.extension() == ".tmp" && (target == kReportFile || target == kSamplesFile)) {
      fs::remove(entry.path());
    }
  }
}

}  // namespace

RunWriter::RunWriter(fs::path folder, Manifest manifest, std::vector<std::string> outdated)
    : folder_(std::move(folder)),
      manifest_(std::move(manifest)),
      outdated_(std::move(outdated)),
      index_(manifest_),
      intact_bytes_(index_.add_journal(folder_ / kSamplesFile, outdated_)) {}

void RunWriter::begin() {
  remove_drafts(folder_);
  if (!outdated_.empty()) remove_outdated();
  write_report(false);
  journal_.emplace(folder_ / kSamplesFile, intact_bytes_);
}

// The report names no source until the old records are gone, so a crash cannot pass them off as
// new.
void RunWriter::remove_outdated() {
  const std::map<std::string, std::string> sources = manifest_.policy_sources;
  for (const std::string& spec : outdated_) manifest_.policy_sources[spec] = "outdated";
  write_report(false);
  const fs::path file = folder_ / kSamplesFile;
  Journal(file, intact_bytes_).rewrite(index_.canonical_order());
  manifest_.policy_sources = sources;
  index_ = RecordIndex(manifest_);
  intact_bytes_ = index_.add_journal(file);
}

void RunWriter::append(std::span<const SampleRecord> records) {
  index_matches_journal_ = false;
  // In their final order, so that a run of one task and length never needs a sorted second copy.
  std::multimap<std::tuple<int, bool, CellKey>, const SampleRecord*> sorted;
  for (const SampleRecord& record : records) {
    sorted.emplace(std::tuple(record.sample, !record.cell.is_full(), record.cell), &record);
  }
  std::string lines;
  for (const auto& entry : sorted) {
    const SampleRecord& record = *entry.second;
    const std::string line = record_to_json(record);
    const LinePlace place{journal_->size() + std::ssize(lines), std::ssize(line)};
    if (index_.add(record, line, place) == RecordIndex::Arrival::kNew) lines += line + '\n';
  }
  journal_->append(lines);
  index_matches_journal_ = true;
  if (Clock::now() < next_report_) return;
  journal_->sync();
  write_report(false);
}

void RunWriter::stop_early(const CellKey& cell, int samples) {
  PlannedSet& set = planned_set(manifest_.plan, cell.task, cell.length);
  if (samples < set.samples) set.stopped_at[cell] = samples;
}

void RunWriter::save_if_possible() noexcept {
  if (!journal_ || !index_matches_journal_) return;
  try {
    journal_->sync();
    write_report(false);
  } catch (const std::exception&) {
    // The caller reports the first failure, and the journal alone is enough to resume.
  }
}

Report RunWriter::finish() {
  journal_->rewrite(index_.canonical_order());
  journal_.reset();
  const auto is_done = [&](const PlannedSet& set) { return index_.missing_samples(set) == 0; };
  return write_report(std::ranges::all_of(manifest_.plan, is_done));
}

Report RunWriter::write_report(bool finished) {
  const Clock::time_point start = Clock::now();
  Report report = to_report(manifest_);
  report.finished = finished;
  report.cells = index_.cells();
  write_file_atomically(folder_ / kReportFile, report_to_json(report));
  const Clock::time_point end = Clock::now();
  next_report_ = end + std::max<Clock::duration>(kReportEvery, (end - start) * kWorkPerReport);
  return report;
}

}  // namespace kvstress
