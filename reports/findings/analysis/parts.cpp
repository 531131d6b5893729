#include "reports/findings/analysis/parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/text.h"
#include "reports/wording.h"

namespace kvstress {

std::string AnalysisParts::subtitle(std::span<const AnalysisResult> shown,
                                    bool with_intervals) const {
  std::vector<int> counts;
  std::vector<std::string> lengths;
  for (const AnalysisResult& result : shown) {
    counts.push_back(result.n);
    add_new(lengths, std::to_string(result.length));
  }
  const bool has_several = std::ranges::max(counts) > 1;
  return fmt::format("{}text {}; {} passage{} of {} tokens{}",
                     shown.size() == 1 ? shown[0].label + "; " : "", analysis.text_name,
                     show_counts(counts), has_several ? "s" : "", join(lengths, ", "),
                     has_several && with_intervals ? "; 95% intervals" : "");
}

Caption AnalysisParts::caption(std::string title, std::string subtitle) const {
  Caption caption{std::move(title), std::move(subtitle)};
  for (const std::string& warning : analysis.warnings)
    caption.notes.push_back("Warning: " + warning);
  return caption;
}

Axis in_percent(Axis axis) {
  for (Tick& tick : axis.ticks) tick.label = fmt::format("{:g}", 100 * tick.at);
  return axis;
}

void AnalysisParts::explain(std::string_view sentences) {
  page.legend += fmt::format("{}{}", page.legend.empty() ? "" : " ", sentences);
}

std::string show_mean(double value, MeanStyle style) {
  const double size = std::abs(value);
  switch (style) {
    case MeanStyle::kPercent:
      return show_number(value, MetricKind::kBoundedMean);
    case MeanStyle::kSignedPercent:
      return show_number(value, MetricKind::kBoundedMean, Sign::kAlways);
    case MeanStyle::kFourDecimals:
      return show_number(value, MetricKind::kRatio);
    case MeanStyle::kThreeDigits:
      break;
  }
  return size >= 99.95 && size < 1e6 ? fmt::format("{:.0f}", value) : fmt::format("{:#.3g}", value);
}

TableEntry mean_entry(const Mean& mean, MeanStyle style, bool with_interval) {
  if (!mean) return {"-"};
  const auto [value, low, high] = mean->interval();
  if (!with_interval || !mean->low) return {show_mean(value, style)};
  return {show_mean(value, style),
          fmt::format("[{}, {}]", show_mean(low, style), show_mean(high, style))};
}

Series mean_series(std::string label, size_t style, std::span<const Mean> means) {
  Series series{std::move(label), style};
  for (size_t index = 0; index < means.size(); ++index) {
    if (means[index])
      series.points.push_back({static_cast<double>(index), means[index]->interval()});
  }
  return series;
}

FindingPage draw_page(const Analysis& analysis) {
  constexpr size_t kMostNames = 3;
  std::vector<std::string> names;
  std::vector<std::string> types;
  bool has_intervals = false;
  for (const AnalysisResult& result : analysis.results) {
    add_new(names, result.model_name);
    add_new(types, result.kv);
    has_intervals |=
        result.n > 1 && (!result.persistence.empty() || result.mlp || !result.errors.empty());
  }
  AnalysisParts parts{analysis};
  TableSection& section = parts.page.section;
  section.title =
      "Analysis of " +
      (names.size() > kMostNames ? fmt::format("{} models", names.size()) : join(names, ", "));
  section.settings =
      fmt::format("{}; seed {}; kv {}; {} ({})", parts.subtitle(analysis.results, false),
                  analysis.seed, join(types, " and "), analysis.device, analysis.simd);
  section.warnings = analysis.warnings;
  if (has_intervals) parts.explain("Intervals are 95%, by Student's t over the passages.");

  const AnalysisResult& first = analysis.results[0];
  if (!first.persistence.empty()) add_persistence(parts);
  if (first.mlp) add_mlp_cosines(parts);
  if (first.maps) add_attention_maps(parts);
  if (!first.errors.empty()) add_policy_errors(parts);
  section.tables.insert(section.tables.begin(), parts.summaries.begin(), parts.summaries.end());
  return std::move(parts.page);
}

}  // namespace kvstress
