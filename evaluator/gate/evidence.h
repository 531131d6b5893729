// What counts as evidence that a cell keeps its score. `gate` and `search` pass nothing without it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "evaluator/gate/rules.h"
#include "evaluator/gate/server_evidence.h"
#include "evaluator/statistics/estimates.h"
#include "evaluator/statistics/tally_parts.h"

namespace kvstress {

// One sample's records.
struct SampleSides {
  const SampleRecord& own;
  const SampleRecord& reference;  // What it is compared with: `full`, or its twin in a baseline.
  // What it would be without compression, and likewise for the reference. Null if not known.
  const SampleRecord* own_full = &reference;
  const SampleRecord* reference_full = &reference;
};

struct PairedSamples {
  std::vector<int> samples;
  std::vector<ScorePair> pairs;

  std::vector<WeightedValue> reference_scores() const;
};

// Why compression cannot have changed a sample's score.
enum class Idle {
  kNothingEvicted,
  kNothingSkipped,
  kNothingEncoded,
  kNothingQuantised,
  kAnsweredBefore,
  kScoredBefore,
  kSameLogprob,
  kNoCompression,
  kOwnReply,
};

// Whether the engine's cache lost nothing on this sample, and why.
std::optional<Idle> idle_cache(const SampleRecord& record);
// "its budget never took effect: nothing was evicted, so compression was not tested"
std::string describe_idle_cell(Idle cause);

// Which of a score and its interval is held against what it must exceed.
enum class Outlook {
  kAsShown,  // For a verdict.
  kAtBest,   // For giving up early: not even more samples are likely to help.
};

class Evidence {
 public:
  // An uncompressed cell that is only held to a floor, or to its twin, tests no compression.
  enum class Subject { kCompression, kReference };

  // The task and the metric must outlive this.
  Evidence(const TaskDescription& task, const MetricDescription& metric,
           Subject subject = Subject::kCompression);

  // In the order of the samples. One that has the metric on neither side is left out.
  void add(const SampleSides& sample);

  // From here on, that prompt is a repeat.
  void rule_out(const SampleRecord& seen) { prompts_.insert(seen.prompt_sha256); }

  const MetricDescription& metric() const { return *metric_; }
  // Why the two sides cannot be compared at all.
  const std::optional<std::string>& mismatch() const { return mismatch_; }
  // The first sample of each prompt.
  const PairedSamples& distinct() const { return distinct_; }
  // Of those, the ones whose score compression could have changed.
  const PairedSamples& counted() const { return counted_; }
  // A pass must hold on each of these: the counted samples, and also the distinct ones if some that
  // do not count have changed all the same.
  std::vector<const PairedSamples*> sets_to_judge() const;

  // "3 of 120 samples do not count: ...", or nothing if all do.
  std::optional<std::string> uncounted() const;
  bool counts_most() const { return 2 * counted_.pairs.size() >= samples_; }

  // Why these samples can give no pass against `full`, whatever their drop: the mismatch, or the
  // first of the three reasons below.
  std::optional<std::string> why_no_pass(const Limits& limits) const;
  std::optional<std::string> why_untested() const;
  std::optional<std::string> why_nothing_to_lose(const Limits& limits,
                                                 Outlook outlook = Outlook::kAsShown) const;
  // Whether the reference's own score is further than the limit from the worst there is.
  bool has_room_to_drop(const Limits& limits) const;
  // Why the reference's own score could not fall by more than the limit, however sound `full` is:
  // the worst score, or that of guessing, is no further away.
  std::optional<std::string> why_reference_cannot_drop(const PairedSamples& samples,
                                                       const Limits& limits,
                                                       std::string_view name) const;

 private:
  void count(const SampleSides& sample, const ScorePair& pair);
  double chance() const;

  const TaskDescription* task_;
  const MetricDescription* metric_;
  const MetricDescription*
      accuracy_;  // By which `full` shows that it can do the task. May be null.
  Subject subject_;

  std::optional<std::string> mismatch_;
  size_t samples_ = 0;
  std::unordered_set<std::string> prompts_;
  PairedSamples distinct_;
  PairedSamples counted_;
  std::map<Idle, int> idle_;
  bool has_idle_change_ = false;
  // A server's or another program's cache cannot be seen, so some reply has to show it.
  bool shows_compression_ = false;
  ServerEvidence servers_;
  bool is_from_server_ = false;
  bool has_full_ = false;
  std::vector<WeightedValue> full_accuracies_;
  Guessing guessing_;
  double chance_among_candidates_;
};

}  // namespace kvstress
