// What a cell's records add up to: its scores with their intervals, its memory and its warnings.
#pragma once

#include <array>
#include <limits>

#include "records/sample_record.h"

namespace kvstress {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A value with its 95% interval. An end that the samples cannot bound is infinite.
struct Interval {
  double value = 0;
  double low = 0;
  double high = 0;

  // JSON has no infinity, so null stands for it.
  void fields(auto& json, std::string_view value_key = "value") {
    json.nullable(value_key, value, kInfinity);
    json.nullable("low", low, -kInfinity);
    json.nullable("high", high, kInfinity);
  }
  bool operator==(const Interval&) const = default;
};

// A cell minus its reference, over the samples that both have.
struct PairedDifference {
  int n = 0;
  int lost = 0;  // Samples that got worse, whichever way the metric points.
  int gained = 0;
  Interval difference;
  std::optional<double> mcnemar_p;  // If every score is 0 or 1.

  void fields(auto& json) {
    json("n", n);
    json("lost", lost);
    json("gained", gained);
    difference.fields(json, "difference");
    json("mcnemar_p", mcnemar_p);
  }
  bool operator==(const PairedDifference&) const = default;
};

struct CellMetric {
  std::string name;
  int n = 0;
  Interval score;
  std::optional<double> standard_error;  // Of a plain mean of two or more samples.
  std::optional<PairedDifference> vs_full;

  void fields(auto& json) {
    score.fields(json);
    json("n", n);
    json("standard_error", standard_error);
    json("vs_full", vs_full);
  }
  bool operator==(const CellMetric&) const = default;
};

struct CellCache {
  CacheUse use;  // Over the samples: the largest of the peaks, and the mean of the means.
  // What tables and plots show, policy state included: the mean if CellKey::is_sized_by_mean(),
  // else the peak. The ratio is to the same figure of `full`, over the samples that both have.
  double shown_bytes = 0;
  std::optional<double> ratio_to_full;
  // The same by the other measure, where `full` has other samples and so `use` cannot give it.
  std::optional<double> other_ratio_to_full;

  void fields(auto& json) {
    use.fields(json);
    json("shown_bytes", shown_bytes);
    json("ratio_to_full", ratio_to_full);
    json("other_ratio_to_full", other_ratio_to_full, kIfSet);
  }
  bool operator==(const CellCache&) const = default;
};

// The main metric over the samples whose needles lay in one range of depths.
struct DepthScore {
  double from = 0;
  double to = 0;  // Equal to `from` if all lay at one depth.
  int n = 0;
  Interval score;

  void fields(auto& json) {
    json("from", from);
    json("to", to);
    json("n", n);
    score.fields(json);
  }
  bool operator==(const DepthScore&) const = default;
};

// Over the samples that the cell and `full` both have.
struct GenerationChange {
  int n = 0;
  double length_ratio = 0;    // Of the total tokens.
  double diverged_share = 0;  // Of the replies that are not full's, token for token.
  // How many tokens those replies share with full's before they leave it.
  std::optional<double> median_first_divergence;
  // The 95% interval of `length_ratio`. One sample gives none.
  std::optional<double> length_ratio_low;
  std::optional<double> length_ratio_high;

  void fields(auto& json) {
    json("n", n);
    json("length_ratio", length_ratio);
    json("length_ratio_low", length_ratio_low);
    json("length_ratio_high", length_ratio_high);
    json("diverged_share", diverged_share);
    json("median_first_divergence", median_first_divergence);
  }
  bool operator==(const GenerationChange&) const = default;
};

// How a cell's replies look, and how they differ from those of `full`.
struct CellGeneration {
  double mean_tokens = 0;
  double hit_cap_share = 0;
  double loop_share = 0;  // See has_loop().
  std::optional<GenerationChange> vs_full;

  void fields(auto& json) {
    json("mean_tokens", mean_tokens);
    json("hit_cap_share", hit_cap_share);
    json("loop_share", loop_share);
    json("vs_full", vs_full);
  }
  bool operator==(const CellGeneration&) const = default;
};

// Where the model thinks, or its replies may be long. Means and shares are over all repeats.
struct CellLongReplies {
  double unfinished_share = 0;
  std::optional<double> wrong_share;  // Finished, with a main score of 0.
  std::optional<double> mean_thought_tokens;
  std::optional<double> byte_steps;  // The bytes held, summed over a reply's steps.
  // Ratios to `full`, over the samples that both have.
  std::optional<Interval> thoughts_vs_full;
  std::optional<Interval> byte_steps_vs_full;

  void fields(auto& json) {
    json("unfinished_share", unfinished_share, kShare);
    json("wrong_share", wrong_share, kShare);
    json("mean_thought_tokens", mean_thought_tokens);
    json("thoughts_vs_full", thoughts_vs_full);
    json("byte_steps", byte_steps);
    json("byte_steps_vs_full", byte_steps_vs_full);
  }
  bool operator==(const CellLongReplies&) const = default;
};

// Means of NeedleSurvival::answer over the samples that have it.
struct CellSurvival {
  int n = 0;
  double mean = 0;
  std::optional<double> when_right;
  std::optional<double> when_lost;  // Over the samples on which `full` scores more.

  void fields(auto& json) {
    json("n", n);
    json("mean", mean, kShare);
    json("when_right", when_right, kShare);
    json("when_lost", when_lost, kShare);
  }
  bool operator==(const CellSurvival&) const = default;
};

// The samples whose main metric is below 1. Each is counted once.
struct CellFailures {
  int also_uncompressed = 0;  // `full` scores no more.
  // `full` scores more, by NeedleFate.
  int evicted = 0;
  int partly_evicted = 0;
  int kept = 0;
  int unknown = 0;  // There is no record of `full`, or no measured survival.

  int total() const { return also_uncompressed + evicted + partly_evicted + kept + unknown; }

  void fields(auto& json) {
    int stored_total = total();
    json("total", stored_total);
    json("also_uncompressed", also_uncompressed);
    json("evicted", evicted);
    json("partly_evicted", partly_evicted);
    json("kept", kept);
    json("unknown", unknown);
    const int64_t sum = int64_t{also_uncompressed} + evicted + partly_evicted + kept + unknown;
    json.require(sum == stored_total, "total", "should be the sum of the others");
  }
  bool operator==(const CellFailures&) const = default;
};

// docs/reports.md says what each means. kLater is a code that only a later kvstress knows.
enum class WarningCode {
  kNothingEvicted,
  kSomeNotEvicted,
  kNothingQuantised,
  kSomeNotQuantised,
  kOnlyProtected,
  kTies,
  kHitCap,
  kRepeatedPrompts,
  kSample,
  kTask,
  kUpperBound,
  kUnverified,
  kIdenticalOutputs,
  kDeclaredMemory,
  kNoFull,
  kOwnFull,
  kWeakFull,
  kFullAtChance,
  kPartialSplit,
  kNotApplicable,
  kOverBudget,
  kSelects,
  kEncodes,
  kLater
};
constexpr auto enum_names(WarningCode /*unused*/) {
  return std::array{"nothing-evicted",
                    "some-not-evicted",
                    "nothing-quantised",
                    "some-not-quantised",
                    "only-protected",
                    "ties",
                    "hit-cap",
                    "repeated-prompts",
                    "sample",
                    "task",
                    "upper-bound",
                    "unverified",
                    "identical-outputs",
                    "declared-memory",
                    "no-full",
                    "own-full",
                    "weak-full",
                    "full-at-chance",
                    "partial-split",
                    "not-applicable",
                    "over-budget",
                    "selects",
                    "encodes"};
}

struct CellWarning {
  WarningCode code = WarningCode::kLater;
  std::string text;            // The same for every cell that it concerns.
  std::optional<int> samples;  // How many it concerns, if it is about samples.
  std::string later_code;

  // "3 of 20 samples: the reply reached the new-token cap"
  std::string message(int n) const;

  void fields(auto& json) {
    std::string name = code == WarningCode::kLater ? later_code : enum_name(code);
    json("code", name);
    if (json.is_read()) code = parse_enum<WarningCode>(name).value_or(WarningCode::kLater);
    if (json.is_read() && code == WarningCode::kLater) later_code = name;
    json("text", text);
    json("samples", samples);
  }
  bool operator==(const CellWarning&) const = default;
};

std::vector<std::string> messages_of(const std::vector<CellWarning>& warnings, int n);

struct Cell {
  CellKey key;
  std::string reference{kFullPolicy};  // As in its records.
  int n = 0;
  std::vector<CellMetric> metrics;  // In the task's order, without those that no sample has.
  std::optional<CellCache> cache;
  std::optional<double> evicted;    // Entries per sample. None for predictions.
  std::optional<double> tie_share;  // Of its evictions, the share that ties decided.
  std::optional<double> median_budget_entries;
  std::optional<double> protected_share;  // Of samples whose budget held only protected entries.
  std::vector<DepthScore> by_depth;
  std::vector<CellWarning> warnings;
  std::optional<CellGeneration> generation;  // Where the records have output ids.
  std::optional<CellSurvival> survival;      // Where some record has it.
  std::optional<CellFailures> failures;      // Of a probe.
  std::optional<double> median_parting;      // Of Parting::token, over the replies that part.
  std::optional<RoundingFloor> kl_floor;     // Of `full`.
  std::optional<CellLongReplies> long_replies;

  const CellMetric* find_metric(std::string_view metric) const;
  bool has_warning(WarningCode code) const;
  MethodKind method_kind() const {
    return has_warning(WarningCode::kSelects)   ? MethodKind::kSelects
           : has_warning(WarningCode::kEncodes) ? MethodKind::kEncodes
                                                : MethodKind::kEvicts;
  }
  CellKey reference_key() const { return {key.task, key.length, reference}; }
  // Whether it is an uncompressed cell that others are compared with.
  bool is_reference() const { return key.policy == reference; }

  void fields(auto& json, std::string_view main_metric) {
    key.coordinates(json);
    json("reference", reference, kMayLack);
    json("n", n);
    json.named("metrics", metrics, &CellMetric::name);
    const CellMetric* main = find_metric(main_metric);
    json.derived("vs_full", main == nullptr ? std::nullopt : main->vs_full);
    // These are there even when nothing is known of them, so that scripts need no special case.
    const auto held = json["cache"];
    CellCache unknown;
    held.null_unless(held.includes(cache, "peak_bytes"),
                     [&] { held.bind(cache ? *cache : unknown); });
    held("evicted", evicted);
    held("tie_share", tie_share, kShare);
    json("median_budget_entries", median_budget_entries);
    json("protected_share", protected_share);
    json("by_depth", by_depth, kMayLack);
    json("generation", generation);
    json("long_replies", long_replies, kIfSet);
    json("needle_survival", survival);
    json("failures", failures);
    json("median_parting", median_parting, kIfSet);
    json("kl_floor", kl_floor, kIfSet);
    json.derived("warnings", messages_of(warnings, n));
    json("warning_details", warnings, kMayLack);
  }
  bool operator==(const Cell&) const = default;
};

struct InapplicableCell {
  CellKey key;
  std::string reason;

  // As tables show it: with no samples, and the reason as its warning.
  Cell as_cell() const;

  void fields(auto& json) {
    key.coordinates(json);
    json("reason", reason);
  }
  bool operator==(const InapplicableCell&) const = default;
};

// The order in which the cells of one task are shown: by length, regime, policy and falling budget,
// with `full` first.
bool is_shown_before(const CellKey& a, const CellKey& b);

}  // namespace kvstress
