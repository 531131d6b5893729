// How numbers and names are written for people, in every format.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "records/cell.h"
#include "records/run.h"

namespace kvstress {

enum class Sign { kIfNegative, kAlways };

// A bounded metric is written in percent, without the symbol.
std::string show_number(double value, MetricKind kind, Sign sign = Sign::kIfNegative);
// "[62.1, 96.8]". Empty if it has neither end, as after one sample of an unbounded metric.
std::string show_interval(const Interval& interval, MetricKind kind, Sign sign = Sign::kIfNegative);
// With a space between them, unless one is empty.
std::string beside(const std::string& left, const std::string& right);
// A share of entries in percent, without the symbol. Only all and none read as 100.0 and 0.0.
std::string show_share(double share);
// The same without decimals, and with the symbol: "99%".
std::string whole_percent(double share);
// "0.21x": a multiple of full's. In tables and plots, `x` means nothing else.
std::string show_ratio(double ratio);
// "exact_match (%)", "perplexity (lower is better)"
std::string show_metric(const MetricDescription& metric);
// "uuid at 2048 tokens", "piqa, 5-shot, partial split"
std::string show_task(const TaskDescription& task, std::optional<int> length);
// "RULER average at 4096 tokens", but "mean of 8 of RULER's 13 tasks" unless it has them all.
std::string show_suite(const SuiteScores& suite);
std::string capitalised(std::string text);
// As typed, but `5x` is "1/5", lest it be read as a multiple.
std::string show_budget(const std::string& budget);
// "streaming", or nothing.
std::string show_regime(const CellKey& key);
// "`text`, streaming"
std::string with_regime(const std::string& text, std::optional<Regime> regime);
// "h2o 20%"
std::string show_method(const CellKey& key);
// "h2o 20%, streaming"
std::string show_cell(const CellKey& key);
// "streaming", "no regime, against full@kvpress": what the cell shares with its neighbours in a
// list. Empty for `full`.
std::string show_group(const Cell& cell);

// "sample 7 (record 31)", with the data's records counted from 1.
std::string show_sample(int sample, std::optional<int> item);

// The scale to read a KL divergence by, if this is a reference that has one.
std::optional<std::string> show_kl_floor(const Cell& cell);
// "n = 20", or "n = 18 to 20". `counts` is not empty.
std::string show_counts(std::span<const int> counts);
std::string show_counts(std::span<const Cell* const> cells);

// "seed: 0; chat: auto"
std::string show_settings(const std::vector<ShownSetting>& settings);

// What tells the runs apart: their models if those all differ, and otherwise their folders.
std::vector<std::string> run_labels(std::span<const StoredRun> runs);

// What the kinds of failure are called, and the rule that sorts them, for every format.
struct FailureKind {
  std::string_view head;  // Of a column.
  std::string_view name;
  int CellFailures::*count;
};

inline constexpr std::array kFailureKinds = {
    FailureKind{"full too", "full fails too", &CellFailures::also_uncompressed},
    FailureKind{"evicted", "evicted", &CellFailures::evicted},
    FailureKind{"partly", "partly evicted", &CellFailures::partly_evicted},
    FailureKind{"kept", "kept, but wrong", &CellFailures::kept},
    FailureKind{"unknown", "unknown", &CellFailures::unknown},
};

constexpr std::string_view name_of(NeedleFate fate) {
  return kFailureKinds[1 + static_cast<size_t>(fate)].name;
}

inline constexpr std::string_view kSurvivalRule =
    "Survival is the share of the answer's cache entries, over all layers and KV heads, that were "
    "held when the reply started.";

inline constexpr std::string_view kFailureRule =
    "Where full scored no better, full fails too. Other failures are sorted by the needle. "
    "Evicted: "
    "under half of an answer's entries were held. Kept: every entry of its sentence was held to "
    "the reply's end. Partly evicted: anything between. This says what the cache held; `kvstress "
    "explain` tests whether that was the cause.";

}  // namespace kvstress
