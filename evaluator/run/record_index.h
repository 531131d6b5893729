// Which of a plan's records exist, and where. It keeps a few numbers of each and none of its text.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "evaluator/plan/manifest.h"
#include "evaluator/statistics/summarise.h"
#include "records/journal.h"

namespace kvstress {

class RecordIndex {
 public:
  enum class Arrival { kNew, kRepeated, kConflicting };

  explicit RecordIndex(const Manifest& manifest);

  // `line` is the record as record_to_json writes it. Only a new record is kept. One that is not
  // planned, or whose prompt differs from that of its sample's other records, is an Error.
  Arrival add(const SampleRecord& record, std::string_view line, LinePlace place = {});
  // Adds all that the file holds, but for the cells of `outdated` policies. Returns what
  // scan_journal returns.
  int64_t add_journal(const std::filesystem::path& file,
                      const std::vector<std::string>& outdated = {});

  Shard shard() const { return shard_; }
  int64_t size() const { return size_; }
  bool has(const CellKey& cell, int sample) const;
  // How many samples of this shard lack a record in some cell.
  int missing_samples(const PlannedSet& set) const;
  // The main metric so far, without the cost of an interval.
  std::optional<double> running_score(const CellKey& cell) const;
  std::vector<Cell> cells() const { return summariser_.cells(); }
  // By task, length, sample, policy with `full` first, budget and regime: an order that does not
  // depend on how the run was typed, split or resumed.
  std::vector<LinePlace> canonical_order() const;

 private:
  struct Entry {
    LinePlace place;
    uint64_t fingerprint = 0;  // 0 if there is no record.
  };
  struct Column {
    std::vector<Entry> entries;  // By position in the shard.
    size_t set = 0;
    MetricDescription metric;
    double score_sum = 0;
    double weight_sum = 0;
  };

  Shard shard_;
  Summariser summariser_;
  std::map<CellKey, Column> columns_;
  std::vector<std::vector<uint64_t>> prompts_;  // [set][position]: a fingerprint, or 0.
  int64_t size_ = 0;
};

}  // namespace kvstress
