// The token ids of one cell's replies, and what they say of its generation.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "evaluator/statistics/repeats.h"
#include "records/run.h"

namespace kvstress {

// Whether a block of up to 128 tokens comes three times in a row or more, over 12 tokens or more.
bool has_loop(std::span<const int> ids);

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

}  // namespace kvstress
