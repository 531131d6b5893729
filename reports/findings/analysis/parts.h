// An analysis's page is made of one part for each analysis. `results` has one item for each model
// and length.
#pragma once

#include "common/lists.h"
#include "records/findings/analysis.h"
#include "reports/findings/finding.h"
#include "reports/plots/chart.h"

namespace kvstress {

struct AnalysisParts {
  const Analysis& analysis;
  FindingPage page;
  std::vector<Table> summaries;  // They go before the tables by layer.

  // "gpt2; book.txt; n = 8 passages of 1024 tokens; 95% intervals"
  std::string subtitle(std::span<const AnalysisResult> shown, bool with_intervals = true) const;
  // With the warnings, which hold for every figure.
  Caption caption(std::string title, std::string subtitle) const;
  void explain(std::string_view sentences);
};

void add_attention_maps(AnalysisParts& parts);
void add_policy_errors(AnalysisParts& parts);

// Ticks show 100 times the value.
Axis in_percent(Axis axis);

enum class MeanStyle { kPercent, kSignedPercent, kFourDecimals, kThreeDigits };

std::string show_mean(double value, MeanStyle style);
// A figure's mean over the passages, with its interval if it has one. "-" if it has no value.
TableEntry mean_entry(const Mean& mean, MeanStyle style, bool with_interval = true);
// At x = 0, 1, ...
Series mean_series(std::string label, size_t style, std::span<const Mean> means);

template <typename Figures>
std::vector<Mean> means_of(const std::vector<Figures>& items, Mean Figures::*figure) {
  return list_of(items, [&](const Figures& item) { return item.*figure; });
}

}  // namespace kvstress
