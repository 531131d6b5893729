// An analysis's page is made of one part for each analysis. `results` has one item for each model
// and length.
#pragma once

#include <optional>

#include "reports/findings/finding.h"
#include "reports/plots/chart.h"

namespace kvstress {

struct AnalysisParts {
  std::vector<JsonField> results;
  std::string text_name;
  std::vector<std::string> warnings;  // Those that hold for every figure.
  FindingPage page;
  std::vector<Table> summaries;  // They go before the tables by layer.

  // "gpt2; book.txt; n = 8 passages of 1024 tokens; 95% intervals"
  std::string subtitle(std::span<const JsonField> shown, bool with_intervals = true) const;
  Caption caption(std::string title, std::string subtitle) const;
  void explain(std::string_view sentences);
};

void add_persistence(AnalysisParts& parts);
void add_mlp_cosines(AnalysisParts& parts);
void add_attention_maps(AnalysisParts& parts);
void add_policy_errors(AnalysisParts& parts);

// Ticks show 100 times the value.
Axis in_percent(Axis axis);

// More curves than this are hard to tell apart, so they are drawn as a heat map instead.
constexpr size_t kMostCurves = 6;
// A result's style, the same in charts that give it one curve or two.
inline size_t style_of_result(size_t index, size_t results) {
  return 2 * results <= kMostCurves ? 2 * index : index;
}

enum class MeanStyle { kPercent, kSignedPercent, kFourDecimals, kThreeDigits };

std::string show_mean(double value, MeanStyle style);
// A figure's mean over the passages, with its interval if it has one. "-" if it has no value.
TableEntry mean_entry(const JsonField& mean, MeanStyle style, bool with_interval = true);
// With no interval, both ends are the value.
std::optional<Interval> read_mean(const JsonField& mean);
// The `figure` of each item, at x = 0, 1, ...
Series mean_series(std::string label, size_t style, std::span<const JsonField> items,
                   std::string_view figure);
Table table_with_columns(std::string title, const std::vector<std::string>& texts,
                         const std::vector<std::string>& numbers);

// For each result, what it holds: `all_layers` and `layers`.
struct LayerFigures {
  std::string label;
  JsonField all_layers;
  std::vector<JsonField> layers;
};
LayerFigures layer_figures(const JsonField& result, const JsonField& holder);
int most_layers(std::span<const LayerFigures> results);
// A row for each result and a column for each layer.
Figure results_by_layer(Caption caption, std::span<const LayerFigures> results,
                        std::string_view figure, Axis scale, MeanStyle style);
// Figures over all layers, from one result to the next. Each is a name and its label.
Figure results_in_order(Caption caption, std::span<const LayerFigures> results,
                        const std::vector<std::pair<std::string, std::string>>& figures,
                        std::optional<Axis> y, const std::string& y_label = "");

}  // namespace kvstress
