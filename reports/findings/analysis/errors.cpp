#include <fmt/core.h>

#include <utility>

#include "reports/findings/analysis/parts.h"
#include "reports/plots/chart.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

std::string range_of(const StretchErrors& stretch) {
  if (stretch.first == stretch.last) return std::to_string(stretch.first);
  return fmt::format("{}-{}", stretch.first, stretch.last);
}

Table stretch_table(std::string title) {
  return table_with_columns(std::move(title), {"positions"},
                            {"KL (nats)", "same top token (%)", "error (%)", "own error (%)"});
}

TableRow stretch_row(std::string heading, const StretchErrors& stretch) {
  return {std::move(heading),
          {{range_of(stretch)},
           mean_entry(stretch.kl_divergence, MeanStyle::kFourDecimals),
           mean_entry(stretch.top_token_agreement, MeanStyle::kPercent, false),
           mean_entry(stretch.error, MeanStyle::kPercent),
           mean_entry(stretch.own_error, MeanStyle::kPercent)}};
}

void add_tables(TableSection& section, const CellErrors& cell, const std::string& name) {
  Table by_position = stretch_table("Error by position: " + name);
  for (const StretchErrors& stretch : cell.positions) {
    by_position.rows.push_back(stretch_row("", stretch));
  }
  Table by_layer = table_with_columns(
      fmt::format("Error by layer, at positions {}: {}", range_of(cell.overall), name), {"layer"},
      {"error (%)", "own error (%)"});
  for (const LayerErrors& layer : cell.layers) {
    by_layer.rows.push_back({"",
                             {{std::to_string(by_layer.rows.size())},
                              mean_entry(layer.error, MeanStyle::kPercent),
                              mean_entry(layer.own_error, MeanStyle::kPercent)}});
  }
  section.tables.insert(section.tables.end(), {by_position, by_layer});
  for (const std::string& warning : cell.warnings) {
    section.warnings.push_back(fmt::format("{}: {}.", name, warning));
  }
}

Figure position_chart(Caption caption, std::span<const CellErrors> cells,
                      Mean StretchErrors::*figure, const std::string& label, int length) {
  constexpr size_t kMostMarkers = 40;
  Chart chart{.caption = std::move(caption), .x = counting_axis("position", length)};
  for (const CellErrors& cell : cells) {
    const std::vector<StretchErrors>& stretches = cell.positions;
    Series series =
        mean_series(show_cell(cell.key), chart.series.size(), means_of(stretches, figure));
    for (ChartPoint& point : series.points) {
      const StretchErrors& stretch = stretches[static_cast<size_t>(point.x)];
      point.x = stretch.first / 2.0 + stretch.last / 2.0;
    }
    series.marked = stretches.size() <= kMostMarkers;
    chart.series.push_back(std::move(series));
  }
  chart.y = linear_axis(label, y_values(chart.series, {0}));
  if (figure == &StretchErrors::error) chart.y = in_percent(*chart.y);
  return draw_chart(chart);
}

Figure errors_chart(Caption caption, std::span<const CellErrors> cells) {
  Chart chart{.caption = std::move(caption)};
  int layers = 0;
  for (const CellErrors& cell : cells) {
    layers = std::max(layers, static_cast<int>(cell.layers.size()));
    chart.series.push_back(mean_series(show_cell(cell.key), chart.series.size(),
                                       means_of(cell.layers, &LayerErrors::own_error)));
  }
  chart.x = counting_axis("layer", layers);
  chart.y =
      in_percent(linear_axis("own error (% of the output's length)", y_values(chart.series, {0})));
  chart.caption.notes.emplace_back(
      "Each layer has full's inputs. Means are from a cell's first change on.");
  return draw_chart(chart);
}

Figure error_map(Caption caption, const CellErrors& cell, const Axis& scale) {
  ColourGrid grid{.caption = std::move(caption),
                  .rows = GridSide{"layer"},
                  .columns = GridSide{"first position"},
                  .scale = scale};
  for (const StretchErrors& stretch : cell.positions) {
    grid.columns.names.push_back(std::to_string(stretch.first));
  }
  for (const LayerErrors& layer : cell.layers) {
    std::vector<GridBox>& row = grid.boxes.emplace_back();
    for (const double error : layer.error_by_position) row.push_back({error});
  }
  grid.rows.names = numbered(grid.boxes.size());
  return draw_grid(grid);
}

void add_errors_figures(AnalysisParts& parts, const AnalysisResult& result) {
  const std::vector<CellErrors>& cells = result.errors;
  const auto caption = [&](std::string title, std::span<const CellErrors> shown,
                           bool with_intervals = true) {
    Caption made = parts.caption(std::move(title), parts.subtitle({&result, 1}, with_intervals));
    for (const CellErrors& cell : shown) {
      for (const std::string& warning : cell.warnings) {
        made.notes.push_back(fmt::format("Warning for {}: {}", show_cell(cell.key), warning));
      }
    }
    return made;
  };
  const std::string error_label = "error (% of the output's length)";
  std::vector<Figure>& figures = parts.page.figures;
  figures.push_back(position_chart(caption("Divergence from full, by position", cells), cells,
                                   &StretchErrors::kl_divergence, "KL(full || policy), in nats",
                                   result.length));
  figures.push_back(position_chart(caption("Error in attention outputs, by position", cells), cells,
                                   &StretchErrors::error, error_label, result.length));
  figures.push_back(
      errors_chart(caption("Error that each layer's own eviction causes", cells), cells));

  std::vector<double> errors = {0};
  for (const CellErrors& cell : cells) {
    for (const LayerErrors& layer : cell.layers) {
      for (const double error : layer.error_by_position) errors.push_back(error);
    }
  }
  const Axis scale = in_percent(linear_axis(error_label, errors));
  for (const CellErrors& cell : cells) {
    figures.push_back(
        error_map(caption("Error in attention outputs: " + show_cell(cell.key), {&cell, 1}, false),
                  cell, scale));
  }
}

}  // namespace

void add_policy_errors(AnalysisParts& parts) {
  Table summary =
      stretch_table("Distance from full, from the first position that a policy changes");
  for (const AnalysisResult& result : parts.analysis.results) {
    for (const CellErrors& cell : result.errors) {
      const std::string name =
          show_cell(cell.key) + (parts.analysis.results.size() > 1 ? "; " + result.label : "");
      summary.rows.push_back(stretch_row(name, cell.overall));
      add_tables(parts.page.section, cell, name);
    }
    add_errors_figures(parts, result);
  }
  parts.summaries.push_back(std::move(summary));
  parts.explain(
      "Error is the distance of a layer's attention outputs from full's, as a share of their "
      "length. It includes what earlier layers hand on; own error does not, since there the layer "
      "has full's inputs. KL is that of the next token's distribution.");
}

}  // namespace kvstress
