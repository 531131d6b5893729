#include "reports/findings/analysis/parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/lists.h"
#include "common/text.h"
#include "reports/plots/grid.h"
#include "reports/wording.h"

namespace kvstress {

std::string AnalysisParts::subtitle(std::span<const JsonField> shown, bool with_intervals) const {
  std::vector<int> counts;
  std::vector<std::string> lengths;
  for (const JsonField& result : shown) {
    counts.push_back(result["n"].small_count());
    add_new(lengths, std::to_string(result["length"].count()));
  }
  const bool has_several = std::ranges::max(counts) > 1;
  return fmt::format("{}{}; {} passage{} of {} tokens{}",
                     shown.size() == 1 ? shown[0]["label"].text() + "; " : "", text_name,
                     show_counts(counts), has_several ? "s" : "", join(lengths, ", "),
                     has_several && with_intervals ? "; 95% intervals" : "");
}

Caption AnalysisParts::caption(std::string title, std::string subtitle) const {
  Caption caption{std::move(title), std::move(subtitle)};
  for (const std::string& warning : warnings) caption.notes.push_back("Warning: " + warning);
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

std::optional<Interval> read_mean(const JsonField& mean) {
  if (!mean.present()) return std::nullopt;
  const double value = mean["value"].number();
  return Interval{value, mean["low"].if_present(&JsonField::number).value_or(value),
                  mean["high"].if_present(&JsonField::number).value_or(value)};
}

TableEntry mean_entry(const JsonField& mean, MeanStyle style, bool with_interval) {
  const std::optional<Interval> read = read_mean(mean);
  if (!read) return {"-"};
  TableEntry entry{show_mean(read->value, style)};
  if (with_interval && mean["low"].present()) {
    entry.detail =
        fmt::format("[{}, {}]", show_mean(read->low, style), show_mean(read->high, style));
  }
  return entry;
}

Series mean_series(std::string label, size_t style, std::span<const JsonField> items,
                   std::string_view figure) {
  Series series{std::move(label), style};
  for (size_t index = 0; index < items.size(); ++index) {
    if (const auto mean = read_mean(items[index][figure])) {
      series.points.push_back({static_cast<double>(index), *mean});
    }
  }
  return series;
}

Table table_with_columns(std::string title, const std::vector<std::string>& texts,
                         const std::vector<std::string>& numbers) {
  Table table{std::move(title)};
  for (const std::string& head : texts) table.columns.push_back({{head}, ColumnLayout::kText});
  for (const std::string& head : numbers) table.columns.push_back({{head}, ColumnLayout::kNumber});
  return table;
}

LayerFigures layer_figures(const JsonField& result, const JsonField& holder) {
  return {result["label"].text(), holder["all_layers"], holder["layers"].items()};
}

int most_layers(std::span<const LayerFigures> results) {
  size_t most = 0;
  for (const LayerFigures& result : results) most = std::max(most, result.layers.size());
  return static_cast<int>(most);
}

Figure results_by_layer(Caption caption, std::span<const LayerFigures> results,
                        std::string_view figure, Axis scale, MeanStyle style) {
  ColourGrid grid{.caption = std::move(caption),
                  .columns = GridSide{"layer", numbered(most_layers(results))},
                  .scale = std::move(scale)};
  for (const LayerFigures& result : results) {
    grid.rows.names.push_back(result.label);
    std::vector<GridBox>& row = grid.boxes.emplace_back();
    for (const JsonField& layer : result.layers) {
      const std::optional<Interval> mean = read_mean(layer[figure]);
      row.push_back(mean ? GridBox{mean->value, show_mean(mean->value, style)} : GridBox{});
      if (!mean) grid.grey_means = "no value";
    }
  }
  return draw_grid(grid);
}

Figure results_in_order(Caption caption, std::span<const LayerFigures> results,
                        const std::vector<std::pair<std::string, std::string>>& figures,
                        std::optional<Axis> y, const std::string& y_label) {
  std::vector<JsonField> overall;
  std::vector<std::string> names;
  for (const LayerFigures& result : results) {
    names.push_back(fmt::format("{}: {}", overall.size(), result.label));
    overall.push_back(result.all_layers);
  }
  caption.notes.push_back(join(names, "; "));
  Chart chart{.caption = std::move(caption),
              .x = counting_axis("model, as numbered below", static_cast<int>(results.size())),
              .intervals = IntervalStyle::kBars};
  // A line suits the checkpoints of one model, and not unrelated models.
  const bool is_one_shape = std::ranges::all_of(results, [&](const LayerFigures& result) {
    return result.layers.size() == results[0].layers.size();
  });
  for (const auto& [figure, label] : figures) {
    chart.series.push_back(mean_series(label, chart.series.size(), overall, figure));
    chart.series.back().joined = is_one_shape;
  }
  chart.y = y ? std::move(*y) : linear_axis(y_label, y_values(chart.series));
  return draw_chart(chart);
}

}  // namespace kvstress
