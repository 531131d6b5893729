#include "evaluator/run/record_index.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/error.h"
#include "common/lists.h"
#include "common/rng.h"
#include "records/run_files.h"

namespace kvstress {
namespace {

uint64_t fingerprint(std::string_view text) { return Rng(0).derive(text).next() | 1; }

MetricDescription main_metric(const Manifest& manifest, const std::string& name) {
  for (const TaskDescription& task : manifest.tasks) {
    if (task.name == name && !task.metrics.empty()) return task.metrics[0];
  }
  throw Error("the run plans the task {} but does not describe it", name);
}

}  // namespace

RecordIndex::RecordIndex(const Manifest& manifest)
    : shard_(manifest.config.shard), summariser_(manifest.tasks) {
  int64_t planned = 0;
  for (const PlannedSet& set : manifest.plan) {
    planned += shard_.share_of(set.samples) * std::max<int64_t>(1, std::ssize(set.cells));
  }
  check_record_count(planned);
  for (const PlannedSet& set : manifest.plan) {
    const size_t samples = shard_.share_of(set.samples);
    for (const CellKey& cell : set.cells) {
      columns_[cell] = {.entries = std::vector<Entry>(samples),
                        .set = prompts_.size(),
                        .metric = main_metric(manifest, set.task)};
    }
    prompts_.emplace_back(samples);
  }
}

RecordIndex::Arrival RecordIndex::add(const SampleRecord& record, std::string_view line,
                                      LinePlace place) {
  const auto found = columns_.find(record.cell);
  const size_t position = record.sample / shard_.count;
  if (found == columns_.end() || record.sample < 0 || !shard_.holds(record.sample) ||
      position >= found->second.entries.size()) {
    throw Error("sample {} of {} is not one that the run's report.json plans", record.sample,
                record.cell.name());
  }
  Column& column = found->second;
  uint64_t& prompt = prompts_[column.set][position];
  if (prompt != 0 && prompt != fingerprint(record.prompt_sha256)) {
    throw Error("sample {} of {} has another prompt than that sample's other records",
                record.sample, record.cell.name());
  }
  Entry& entry = column.entries[position];
  if (entry.fingerprint != 0) {
    return entry.fingerprint == fingerprint(line) ? Arrival::kRepeated : Arrival::kConflicting;
  }
  summariser_.add(record);
  prompt = fingerprint(record.prompt_sha256);
  entry = {place, fingerprint(line)};
  ++size_;
  if (const Score* score = record.find_score(column.metric.name)) {
    const bool is_mean = column.metric.kind == MetricKind::kBoundedMean;
    column.score_sum += is_mean ? score->value * score->weight : score->value;
    column.weight_sum += score->weight;
  }
  return Arrival::kNew;
}

int64_t RecordIndex::add_journal(const std::filesystem::path& file,
                                 const std::vector<std::string>& outdated) {
  return scan_journal(file, [&](const SampleRecord& record, LinePlace place) {
    if (holds(outdated, record.cell.policy)) return;
    within(file.string(), [&] {
      if (add(record, record_to_json(record), place) != Arrival::kConflicting) return;
      throw Error("sample {} of {} stands twice, with different results", record.sample,
                  record.cell.name());
    });
  });
}

bool RecordIndex::has(const CellKey& cell, int sample) const {
  if (!columns_.contains(cell)) return false;
  return columns_.at(cell).entries.at(sample / shard_.count).fingerprint != 0;
}

int RecordIndex::missing_samples(const PlannedSet& set) const {
  std::vector<bool> missing(shard_.share_of(set.samples));
  for (const CellKey& cell : set.cells) {
    const std::vector<Entry>& entries = columns_.at(cell).entries;
    const size_t wanted = std::min<size_t>(entries.size(), shard_.share_of(set.samples_of(cell)));
    for (size_t i = 0; i < wanted; ++i) {
      if (entries[i].fingerprint == 0) missing[i] = true;
    }
  }
  if (set.only.empty()) return static_cast<int>(std::count(missing.begin(), missing.end(), true));
  return static_cast<int>(std::ranges::count_if(
      set.only, [&](size_t sample) { return sample >= missing.size() || missing[sample]; }));
}

std::optional<double> RecordIndex::running_score(const CellKey& cell) const {
  const Column& column = columns_.at(cell);
  if (column.weight_sum == 0) return std::nullopt;
  const double ratio = column.score_sum / column.weight_sum;
  if (column.metric.kind == MetricKind::kPerplexity) return std::exp(-ratio);
  return column.metric.kind == MetricKind::kBitsPerByte ? -ratio / std::numbers::ln2 : ratio;
}

std::vector<LinePlace> RecordIndex::canonical_order() const {
  std::vector<LinePlace> places;
  places.reserve(size_);
  for (auto next = columns_.begin(); next != columns_.end();) {
    std::vector<const Column*> cells;
    const size_t set = next->second.set;
    for (; next != columns_.end() && next->second.set == set; ++next) {
      cells.insert(next->first.is_full() ? cells.begin() : cells.end(), &next->second);
    }
    for (size_t position = 0; position < prompts_[set].size(); ++position) {
      for (const Column* cell : cells) {
        const Entry& entry = cell->entries[position];
        if (entry.fingerprint != 0) places.push_back(entry.place);
      }
    }
  }
  return places;
}

}  // namespace kvstress
