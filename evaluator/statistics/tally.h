// The numbers of one cell's records, and the Cell that follows from them.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "evaluator/statistics/tally_parts.h"
#include "evaluator/statistics/units.h"
#include "records/references.h"
#include "records/run.h"

namespace kvstress {

class Tally {
 public:
  void add(const SampleRecord& record, const TaskDescription& task);
  // Without its `reference`, and the warnings that depend on the task or on other cells. `full` is
  // its reference, or null.
  Cell summarise(const CellKey& key, const TaskDescription& task, const Tally* full) const;

  // Those that follow from its own records alone.
  std::vector<CellWarning> warnings(const CellKey& key) const;
  // The policy that its records name as their reference.
  const std::string& reference() const { return reference_; }
  // Whether one kind of runner answered all the samples of both.
  bool has_runner_of(const Tally& other) const {
    return runners_.size() == 1 && runners_ == other.runners_;
  }
  std::optional<double> chance() const { return guessing_.score(); }

 private:
  struct Bytes {
    double peak = 0;  // Entries and policy state.
    double mean_entries = 0;
    double mean_policy = 0;
    std::optional<double> read = 0;
  };
  struct Row {
    PromptId prompt = 0;
    uint64_t output = 0;  // Stands for the text.
    std::optional<double> depth;
    Bytes bytes;
    std::vector<WeightedValue> scores;  // One per metric of the task. A weight of 0 means none.
    double left_out = 0;                // Of answer_logprob.
    std::optional<RoundingFloor> kl_floor;
  };
  struct RowPair {
    const Row* row;
    const Row* reference;
  };

  void add_counts(const SampleRecord& record, const TaskDescription& task);
  std::vector<RowPair> pair_with(const Tally& full, const CellKey& key) const;
  std::optional<CellMetric> summarise_metric(const MetricDescription& metric, size_t index,
                                             const std::vector<RowPair>& pairs) const;
  std::optional<CellCache> summarise_cache(const CellKey& key, const Tally* full,
                                           const std::vector<RowPair>& pairs) const;
  std::vector<DepthScore> summarise_depths(const MetricDescription& metric) const;
  std::optional<RoundingFloor> kl_floor() const;
  std::optional<double> tie_share() const;
  int n() const { return static_cast<int>(rows_.size()); }

  // Real numbers are summed in the order of the samples, so that the order of the records leaves
  // no trace in the bits. Whole numbers are summed as they come.
  std::map<int, Row> rows_;
  std::string reference_;
  std::set<RunnerKind> runners_;
  std::vector<int> budget_entries_;
  std::vector<int> partings_;
  Guessing guessing_;
  CacheUse largest_;
  int with_cache_ = 0;
  int with_evicted_ = 0;
  int64_t evicted_ = 0;
  int with_ties_ = 0;
  int64_t evicted_by_ties_ = 0;
  MethodKind kind_ = MethodKind::kEvicts;
  int idle_budgets_ = 0;
  int nothing_quantised_ = 0;
  int only_protected_ = 0;
  int hit_cap_ = 0;
  bool from_server_ = false;
  bool evicts_ = false;
  std::map<std::string, int> phrases_;
  ReplyTally replies_;
  NeedleTally needles_;
};

}  // namespace kvstress
