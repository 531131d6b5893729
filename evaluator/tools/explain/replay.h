// One sample through the sweep again: as it ran, under watch, and with its needle protected.
#pragma once

#include <optional>

#include "engine/cache/sequence.h"
#include "engine/sweep/prompt.h"
#include "evaluator/runners/engine/engine_runner.h"
#include "records/findings/explanation.h"

namespace kvstress {

// Of one turn's needles.
struct NeedleHistory {
  std::vector<NeedleToken> tokens;              // Without their text.
  std::vector<std::vector<HeadHistory>> heads;  // [layer][KV head]
};

// As the reply ends. The sequence has evicted nothing, and holds the queries of the whole reply.
AnswerAttention read_attention(const Sequence& sequence, std::span<const AskedNeedle> needles,
                               std::span<const int> reply);

struct TrialScore {
  double score = 0;
  bool kept_needle = true;  // Every entry of it, to the reply's end.
};

// What the runs of one sample allow to be said of its failure. The last two are missing where the
// cell has no budget. The control may be missing alone.
inline ExplainedCause judge_trials(double of_full, TrialScore cell,
                                   std::optional<TrialScore> shielded,
                                   std::optional<TrialScore> control) {
  if (cell.score == 1) return ExplainedCause::kNoFailure;
  if (cell.score >= of_full) return ExplainedCause::kFailsUncompressed;
  if (!shielded || cell.kept_needle) return ExplainedCause::kNeedleKept;
  if (shielded->score >= of_full) {
    return control && control->score >= of_full ? ExplainedCause::kRestoredByControlToo
                                                : ExplainedCause::kRestored;
  }
  if (shielded->score > cell.score) return ExplainedCause::kImproved;
  return shielded->kept_needle ? ExplainedCause::kNotRestored : ExplainedCause::kNoRoom;
}

struct Replay {
  SampleRecord of_full;
  SampleRecord of_cell;
  Explanation explanation;  // Without what only the stored run knows.
};

// The sample has a needle. `turn` counts from 1, and is checked before any work.
void check_turn(const Sample& sample, std::optional<int> turn);
// The runner has started, on a plan of this cell and its `full`.
Replay replay_sample(EngineRunner& runner, const Manifest& manifest, const TaskSet& set,
                     const CellKey& cell, int index, std::optional<int> turn);

// The names of the fields of samples.jsonl that `stored` has and `replayed` does not repeat.
std::vector<std::string> record_differences(const SampleRecord& stored,
                                            const SampleRecord& replayed);

}  // namespace kvstress
