// What a cell's tally gathers besides its scores: the chance level, the replies and the needles.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "evaluator/statistics/units.h"
#include "records/run.h"

namespace kvstress {

// What a model scores on a set of samples without reading them.
class Guessing {
 public:
  void add(const SampleRecord& record);
  // The better of choosing at random and always giving the commonest answer. None where the samples
  // offer no choices and share no answers, or all have the same one.
  std::optional<double> score() const;

 private:
  int samples_ = 0;
  std::map<size_t, int> samples_by_choices_;
  std::map<uint64_t, int> samples_by_answer_;
};

// Whether a block of up to 128 tokens comes three times in a row or more, over 12 tokens or more.
bool has_loop(std::span<const int> ids);

// The token ids of one cell's replies, and what they say of its generation.
class ReplyTally {
 public:
  void add(const SampleRecord& record, const MetricDescription& main_metric);
  // Nothing, if no record has output ids, as of multiple choice or of `score`. `full` may be null.
  std::optional<CellGeneration> summarise(const ReplyTally* full) const;
  // Nothing, unless each record says whether it finished.
  std::optional<CellLongReplies> summarise_long(const ReplyTally* full) const;

 private:
  struct Row {
    PromptId prompt = 0;
    std::vector<RepeatedReply> replies;  // Without their texts, and with the main score alone.
  };
  using Figure = std::optional<double> (*)(const RepeatedReply&);

  // Each is nothing unless all its replies have the figure. The unit of the interval is the sample.
  std::optional<double> mean_of(Figure figure) const;
  std::optional<Interval> ratio_to(const ReplyTally& full, Figure figure) const;
  std::optional<GenerationChange> compare_with(const ReplyTally& full) const;

  std::map<int, Row> rows_;  // By sample.
  bool has_right_answers_ = false;
  bool knows_all_ends_ = true;
};

// The survival of one cell's needles, and its failures sorted by that.
class NeedleTally {
 public:
  // Passes over a record of a task that is no probe, or whose main metric is no share to be raised.
  void add(const SampleRecord& record, const TaskDescription& task);
  // Sets the cell's `survival` and `failures`, where it has them. `full` may be null.
  void summarise(const NeedleTally* full, Cell& cell) const;

 private:
  struct Row {
    double score = 0;
    std::optional<NeedleSurvival> survival;
  };

  std::map<int, Row> rows_;  // By sample, so that sums do not depend on the order of the records.
};

}  // namespace kvstress
