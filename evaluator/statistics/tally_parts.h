// What a cell's tally gathers besides its scores: the chance level, the replies and the needles.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "evaluator/statistics/estimates.h"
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
  // Passes over a record without output ids, as of multiple choice or of `score`.
  void add(const SampleRecord& record);
  // Nothing, if it has no reply. `full` may be null.
  std::optional<CellGeneration> summarise(const ReplyTally* full) const;

 private:
  struct Reply {
    PromptId prompt = 0;
    std::vector<int> ids;
  };

  std::optional<GenerationChange> compare_with(const ReplyTally& full) const;

  std::map<int, Reply> replies_;  // By sample.
  int hit_cap_ = 0;
  int loops_ = 0;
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
