// How far up a ladder of cells, mildest first, a policy stays within a drop from `full`.
//
// "Safe up to rung k" claims that rung k and every milder rung are within the limit. Any false
// claim therefore includes the mildest unsafe rung, and needs the screening to clear that one rung.
// That happens with a chance of at most kFalseClaimChance, whatever the curve's shape, the number
// of rungs or the number of confirmations.
#pragma once

#include <span>

#include "evaluator/gate/evidence.h"
#include "evaluator/gate/gate.h"
#include "records/findings/search.h"

namespace kvstress {

constexpr double kFalseClaimChance = 0.05;

// Samples `first` to `end` - 1 of a cell.
struct SampleRange {
  CellKey cell;
  int first = 0;
  int end = 0;
};

// A model, or a simulation of one.
class RecordSource {
 public:
  virtual ~RecordSource() = default;

  // Ranges that can share work come in one call. They may overlap, or have been asked for before.
  virtual void evaluate(std::span<const SampleRange> ranges) = 0;
  // One that has been evaluated. It stays valid until the next evaluation.
  virtual const SampleRecord& record(const CellKey& cell, int sample) const = 0;

  // Adds an evaluated range, paired with its `full`.
  void add_to(Evidence& evidence, const SampleRange& range) const;
};

struct Ladder {
  TaskDescription task;
  MetricDescription metric;
  std::vector<CellKey> cells;  // Mildest first. At least one.
  int samples = 0;             // The first half is for screening, and the second is kept fresh.

  int half() const { return samples / 2; }
};

struct Rung {
  CellKey cell;
  Screening screening = Screening::kOpen;
  std::string obstacle;
  int samples = 0;                    // Spent on screening.
  std::vector<ScorePair> pairs;       // Of the distinct ones that have the metric.
  std::optional<Check> confirmation;  // The gate's, on the fresh samples.
};

struct Boundary {
  Ladder ladder;
  std::vector<Rung> rungs;
  std::optional<size_t> safe_up_to;  // None: undecided.
  bool lacks_samples = false;        // So few that nothing could be cleared, and none was run.
};

struct Boundaries {
  std::vector<Boundary> each;    // In the order of the ladders.
  int64_t evaluations = 0;       // Of one sample in one cell, `full` included.
  int64_t grid_evaluations = 0;  // Every cell, on as many samples as a confirmation has.
};

// For Ladder::samples. Below the first, no answer is possible even if no sample changes.
int64_t fewest_search_samples(const MetricDescription& metric, double max_drop);
int64_t default_search_samples(const MetricDescription& metric, double max_drop);

// The ladders are climbed in step, so that they share their samples. `limits.max_drop` is above 0,
// and below 1 for a bounded metric; of the other limits, only `min_reference` counts.
Boundaries find_boundaries(std::span<const Ladder> ladders, const Limits& limits,
                           RecordSource& source);

// The screening of one rung: a sequential test that ends as soon as its outcome is settled.

// Fixed before any sample is seen, as the error rate requires.
struct ScreenSchedule {
  ScreenSchedule(const Ladder& ladder, double max_drop);

  std::vector<int> looks;   // The numbers of samples at which a rung may be cleared.
  std::vector<int> pauses;  // Those at which it may be given up. They include the looks.
};

class RungScreen {
 public:
  // All but the cell must outlive this.
  RungScreen(CellKey cell, const Ladder& ladder, const ScreenSchedule& schedule,
             const Limits& limits);

  Screening state() const { return rung_.screening; }
  bool looks_doubtful() const { return looks_doubtful_; }
  // These two are for an open rung: the samples up to its next pause, and taking them in.
  SampleRange wanted() const;
  void advance(const RecordSource& source);
  const Rung& result() const { return rung_; }

 private:
  Screening decide();
  bool could_still_clear() const;

  const Ladder* ladder_;
  const ScreenSchedule* schedule_;
  const Limits* limits_;
  Rung rung_;
  Evidence evidence_;
  bool looks_doubtful_ = false;
};

}  // namespace kvstress
