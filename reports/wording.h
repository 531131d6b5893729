// How numbers and names are written for people, in every format.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "records/run.h"

namespace kvstress {

enum class Sign { kIfNegative, kAlways };

// A bounded metric is written in percent, without the symbol.
std::string show_number(double value, MetricKind kind, Sign sign = Sign::kIfNegative);
// "[62.1, 96.8]"
std::string show_interval(const Interval& interval, MetricKind kind, Sign sign = Sign::kIfNegative);
// A share of entries in percent, without the symbol. Only all and none read as 100.0 and 0.0.
std::string show_share(double share);
// "0.21x": a multiple of full's. In tables and plots, `x` means nothing else.
std::string show_ratio(double ratio);
// "exact_match (%)", "perplexity (lower is better)"
std::string show_metric(const MetricDescription& metric);
// "uuid at 2048 tokens", "piqa, 5-shot, partial split"
std::string show_task(const TaskDescription& task, std::optional<int> length);
// As typed, but `5x` is "1/5", lest it be read as a multiple.
std::string show_budget(const std::string& budget);
// "h2o 20%"
std::string show_method(const CellKey& key);
// "streaming", "no regime, against full@kvpress": what the cell shares with its neighbours in a
// list. Empty for `full`.
std::string show_group(const Cell& cell);
// "n = 20", or "n = 18 to 20". `counts` is not empty.
std::string show_counts(std::span<const int> counts);

// What tells the runs apart: their models if those all differ, and otherwise their folders.
std::vector<std::string> run_labels(std::span<const StoredRun> runs);

}  // namespace kvstress
