// An analysis's page, and its figures by layer: the persistence of importance, and the MLP block.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/text.h"
#include "reports/findings/analysis/parts.h"
#include "reports/plots/chart.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// More curves than this are hard to tell apart, so they are drawn as a heat map instead.
constexpr size_t kMostCurves = 6;

// One figure of one result.
struct LayerMeans {
  std::string label;
  Mean all_layers;
  std::vector<Mean> layers;
};
using Curves = std::vector<LayerMeans>;  // For each result.

template <typename Figures>
void add_curve(Curves& curves, const std::string& label, const ByLayer<Figures>& all,
               Mean Figures::*figure) {
  curves.push_back({label, all.all_layers.*figure, means_of(all.layers, figure)});
}

int most_layers(const Curves& curves) {
  size_t most = 0;
  for (const LayerMeans& curve : curves) most = std::max(most, curve.layers.size());
  return static_cast<int>(most);
}

// A curve for each result, in the style that it also has where it gets two.
Chart chart_of_one(Caption caption, const Curves& curves) {
  Chart chart{.caption = std::move(caption), .x = counting_axis("layer", most_layers(curves))};
  const size_t step = 2 * curves.size() <= kMostCurves ? 2 : 1;
  for (const LayerMeans& curve : curves) {
    chart.series.push_back(mean_series(curves.size() > 1 ? curve.label : "",
                                       step * chart.series.size(), curve.layers));
  }
  return chart;
}

// Two curves for each result. The second has no markers.
Chart chart_of_two(Caption caption, const Curves& first, const std::string& first_name,
                   const Curves& second, const std::string& second_name) {
  Chart chart{.caption = std::move(caption), .x = counting_axis("layer", most_layers(first))};
  for (size_t index = 0; index < first.size(); ++index) {
    const std::string whose = first.size() > 1 ? first[index].label + ": " : "";
    chart.series.push_back(mean_series(whose + first_name, 2 * index, first[index].layers));
    chart.series.push_back(mean_series(whose + second_name, 2 * index + 1, second[index].layers));
    chart.series.back().marked = false;
  }
  return chart;
}

// A row for each result and a column for each layer.
Figure results_by_layer(Caption caption, const Curves& curves, Axis scale, MeanStyle style) {
  ColourGrid grid{.caption = std::move(caption),
                  .columns = GridSide{"layer", numbered(most_layers(curves))},
                  .scale = std::move(scale)};
  for (const LayerMeans& curve : curves) {
    grid.rows.names.push_back(curve.label);
    std::vector<GridBox>& row = grid.boxes.emplace_back();
    for (const Mean& mean : curve.layers) {
      row.push_back(mean ? GridBox{mean->value, show_mean(mean->value, style)} : GridBox{});
      if (!mean) grid.grey_means = "no value";
    }
  }
  return draw_grid(grid);
}

// Figures over all layers, from one result to the next. Each comes with its label.
Chart results_in_order(Caption caption,
                       const std::vector<std::pair<Curves, std::string>>& figures) {
  const Curves& results = figures[0].first;
  std::vector<std::string> names;
  for (const LayerMeans& result : results)
    names.push_back(fmt::format("{}: {}", names.size(), result.label));
  caption.notes.push_back(join(names, "; "));
  Chart chart{.caption = std::move(caption),
              .x = counting_axis("model, as numbered below", static_cast<int>(results.size())),
              .intervals = IntervalStyle::kBars};
  // A line suits the checkpoints of one model, and not unrelated models.
  const bool is_one_shape = std::ranges::all_of(results, [&](const LayerMeans& result) {
    return result.layers.size() == results[0].layers.size();
  });
  for (const auto& [curves, label] : figures) {
    chart.series.push_back(
        mean_series(label, chart.series.size(), means_of(curves, &LayerMeans::all_layers)));
    chart.series.back().joined = is_one_shape;
  }
  return chart;
}

Table persistence_table(std::string title, const std::vector<std::string>& texts) {
  return table_with_columns(std::move(title), texts,
                            {"ratio (%)", "pivotal share (%)", "chance (%)", "above chance"});
}

void add_row(Table& table, std::string heading, std::vector<TableEntry> entries,
             const PersistenceFigures& figures) {
  if (figures.heads_left_out > 0) {
    entries[0].marks = fmt::format("a({}/{})", figures.heads_left_out, figures.heads);
    table.notes = {{"a",
                    "These heads, counted once a passage, have no ratio: no query of the second "
                    "half gave a token of the first more than the threshold. A passage with no "
                    "other head is not in the n of the ratio."}};
  }
  entries.insert(entries.end(), {mean_entry(figures.ratio, MeanStyle::kPercent),
                                 mean_entry(figures.pivotal_share, MeanStyle::kPercent),
                                 mean_entry(figures.chance, MeanStyle::kPercent, false),
                                 mean_entry(figures.above_chance, MeanStyle::kSignedPercent)});
  table.rows.push_back({std::move(heading), std::move(entries)});
}

Table summary_table(std::span<const AnalysisResult> results) {
  Table table = persistence_table("Persistence of importance, over all layers", {"threshold"});
  for (const AnalysisResult& result : results) {
    std::string heading = fmt::format("{}, n = {}", result.label, result.n);
    for (const auto& [threshold, heads, figures] : result.persistence) {
      const std::string name = enum_name(threshold) + (heads == HeadKind::kKv ? ", KV" : "");
      add_row(table, std::exchange(heading, ""), {{name}}, figures.all_layers);
    }
  }
  return table;
}

void add_persistence_at(AnalysisParts& parts, PivotThreshold threshold) {
  Curves ratio;
  Curves pivotal;
  Curves above;
  for (const AnalysisResult& result : parts.analysis.results) {
    for (const auto& [own_threshold, heads, figures] : result.persistence) {
      if (own_threshold != threshold || heads != HeadKind::kQuery) continue;
      add_curve(ratio, result.label, figures, &PersistenceFigures::ratio);
      add_curve(pivotal, result.label, figures, &PersistenceFigures::pivotal_share);
      add_curve(above, result.label, figures, &PersistenceFigures::above_chance);
      Table& table = parts.page.section.tables.emplace_back(persistence_table(
          fmt::format("Persistence by layer, threshold {}: {}", enum_name(threshold), result.label),
          {"layer"}));
      for (const PersistenceFigures& layer : figures.layers)
        add_row(table, "", {{std::to_string(table.rows.size())}}, layer);
    }
  }
  const auto caption = [&](std::string_view what, bool with_intervals) {
    return parts.caption(fmt::format("{}, threshold {}", what, enum_name(threshold)),
                         parts.subtitle(parts.analysis.results, with_intervals));
  };
  Chart chart = chart_of_one(caption("Persistence above chance", true), above);
  chart.y_marks = {{0, ""}};
  chart.y = in_percent(
      linear_axis("persistence ratio minus chance (points)", y_values(chart.series, {0, 0.01})));

  std::vector<Figure>& figures = parts.page.figures;
  figures.push_back(above.size() <= kMostCurves
                        ? draw_chart(chart)
                        : results_by_layer(caption("Persistence above chance", false), above,
                                           *chart.y, MeanStyle::kSignedPercent));
  if (2 * above.size() <= kMostCurves) {
    chart = chart_of_two(caption("Persistence of importance", true), ratio, "persistence ratio",
                         pivotal, "pivotal share");
    chart.caption.notes.emplace_back(
        "A random set of the pivotal set's size would score the pivotal share.");
  } else {
    figures.push_back(results_by_layer(caption("Persistence ratio", false), ratio,
                                       percent_axis("persistence ratio (%)"), MeanStyle::kPercent));
    figures.push_back(results_by_layer(caption("Pivotal share", false), pivotal,
                                       percent_axis("pivotal share (%)"), MeanStyle::kPercent));
    chart = results_in_order(caption("Persistence over all layers", true),
                             {{ratio, "persistence ratio"}, {pivotal, "pivotal share"}});
  }
  chart.y = percent_axis("%");
  figures.push_back(draw_chart(chart));
}

Table mlp_table(std::string title, const std::string& first_column) {
  return table_with_columns(std::move(title), {first_column},
                            {"cosine", "|x|", "|MLP(x)|", "|F(x)|"});
}

TableRow mlp_row(std::string name, const MlpFigures<Mean>& figures) {
  return {"",
          {{std::move(name)},
           mean_entry(figures.cosine, MeanStyle::kFourDecimals),
           mean_entry(figures.input_length, MeanStyle::kThreeDigits),
           mean_entry(figures.mlp_length, MeanStyle::kThreeDigits),
           mean_entry(figures.output_length, MeanStyle::kThreeDigits, false)}};
}

void add_mlp_figures(AnalysisParts& parts) {
  Curves cosines;
  Curves inputs;
  Curves additions;
  for (const AnalysisResult& result : parts.analysis.results) {
    add_curve(cosines, result.label, *result.mlp, &MlpFigures<Mean>::cosine);
    add_curve(inputs, result.label, *result.mlp, &MlpFigures<Mean>::input_length);
    add_curve(additions, result.label, *result.mlp, &MlpFigures<Mean>::mlp_length);
  }
  const auto caption = [&](std::string title, bool with_intervals) {
    return parts.caption(std::move(title), parts.subtitle(parts.analysis.results, with_intervals));
  };
  const std::string label = "cosine of x and F(x)";
  Chart chart =
      chart_of_one(caption("Cosine between the MLP block's input and output", true), cosines);
  chart.y = linear_axis(label, y_values(chart.series, {1}));

  std::vector<Figure>& figures = parts.page.figures;
  figures.push_back(cosines.size() <= kMostCurves
                        ? draw_chart(chart)
                        : results_by_layer(caption(chart.caption.title, false), cosines, *chart.y,
                                           MeanStyle::kThreeDigits));
  if (2 * cosines.size() <= kMostCurves) {
    chart = chart_of_two(caption("Lengths of the MLP block's input and of what it adds", true),
                         inputs, "|x|", additions, "|MLP(x)|");
    chart.y = logarithmic_axis("mean length", y_values(chart.series), 10);
  } else {
    chart = results_in_order(caption("MLP cosine over all layers", true), {{cosines, ""}});
    chart.y = linear_axis(label, y_values(chart.series));
  }
  figures.push_back(draw_chart(chart));
}

void add_persistence(AnalysisParts& parts) {
  parts.summaries.push_back(summary_table(parts.analysis.results));
  for (const PivotThreshold threshold : kPivotThresholds) add_persistence_at(parts, threshold);
  parts.explain(
      "A token of the first half, t tokens long, is pivotal if a query of that half gives it more "
      "than the threshold: 1/t, or 1/i for the i-th query. The ratio is how many of the first-half "
      "tokens that later queries give as much were pivotal. Chance is what a random set of the "
      "pivotal set's size would score, so only the points above chance are evidence of "
      "persistence. Rows marked KV average attention over each KV head's group, as policies do.");
}

void add_mlp_cosines(AnalysisParts& parts) {
  Table summary = mlp_table("The MLP block's input and output, over all layers", "model");
  for (const AnalysisResult& result : parts.analysis.results) {
    summary.rows.push_back(mlp_row(result.label, result.mlp->all_layers));
    Table table = mlp_table("The MLP block by layer: " + result.label, "layer");
    for (const MlpFigures<Mean>& layer : result.mlp->layers)
      table.rows.push_back(mlp_row(std::to_string(table.rows.size()), layer));
    parts.page.section.tables.push_back(std::move(table));
  }
  parts.summaries.push_back(std::move(summary));
  add_mlp_figures(parts);
  parts.explain(
      "The cosine is that of x, the residual stream after attention, and F(x), the layer's output, "
      "averaged over tokens.");
}

}  // namespace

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
