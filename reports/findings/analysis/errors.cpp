#include <fmt/core.h>

#include <utility>

#include "reports/findings/analysis/parts.h"
#include "reports/plots/grid.h"

namespace kvstress {
namespace {

std::string cell_name(const JsonField& cell) {
  if (!cell["budget"].present()) return cell["policy"].text();
  return fmt::format("{} {}, {}", cell["policy"].text(), cell["budget"].text(),
                     cell["regime"].text());
}

std::string range_of(const JsonField& stretch) {
  const int64_t first = stretch["first"].count();
  const int64_t last = stretch["last"].count();
  return first == last ? std::to_string(first) : fmt::format("{}-{}", first, last);
}

Table stretch_table(std::string title) {
  return table_with_columns(std::move(title), {"positions"},
                            {"KL (nats)", "same top token (%)", "error (%)", "own error (%)"});
}

TableRow stretch_row(std::string heading, const JsonField& stretch) {
  return {std::move(heading),
          {{range_of(stretch)},
           mean_entry(stretch["kl_divergence"], MeanStyle::kFourDecimals),
           mean_entry(stretch["top_token_agreement"], MeanStyle::kPercent, false),
           mean_entry(stretch["error"], MeanStyle::kPercent),
           mean_entry(stretch["own_error"], MeanStyle::kPercent)}};
}

void add_tables(TableSection& section, const JsonField& cell, const std::string& name) {
  Table by_position = stretch_table("Error by position: " + name);
  for (const JsonField& stretch : cell["positions"].items()) {
    by_position.rows.push_back(stretch_row("", stretch));
  }
  Table by_layer = table_with_columns(
      fmt::format("Error by layer, at positions {}: {}", range_of(cell["overall"]), name),
      {"layer"}, {"error (%)", "own error (%)"});
  for (const JsonField& layer : cell["layers"].items()) {
    by_layer.rows.push_back({"",
                             {{std::to_string(by_layer.rows.size())},
                              mean_entry(layer["error"], MeanStyle::kPercent),
                              mean_entry(layer["own_error"], MeanStyle::kPercent)}});
  }
  section.tables.insert(section.tables.end(), {by_position, by_layer});
  for (const std::string& warning : cell["warnings"].list(&JsonField::text)) {
    section.warnings.push_back(fmt::format("{}: {}.", name, warning));
  }
}

Axis axis_from_zero(std::string label, std::vector<double> values) {
  values.push_back(0);
  return linear_axis(std::move(label), values);
}

Figure position_chart(Caption caption, std::span<const JsonField> cells, std::string_view figure,
                      const std::string& label, int length) {
  constexpr size_t kMostMarkers = 40;
  Chart chart{.caption = std::move(caption), .x = counting_axis("position", length)};
  for (const JsonField& cell : cells) {
    const std::vector<JsonField> stretches = cell["positions"].items();
    Series series = mean_series(cell_name(cell), chart.series.size(), stretches, figure);
    for (ChartPoint& point : series.points) {
      const JsonField& stretch = stretches[static_cast<size_t>(point.x)];
      point.x = (stretch["first"].number() + stretch["last"].number()) / 2;
    }
    series.marked = stretches.size() <= kMostMarkers;
    chart.series.push_back(std::move(series));
  }
  chart.y = axis_from_zero(label, y_values(chart.series));
  if (figure == "error") chart.y = in_percent(*chart.y);
  return draw_chart(chart);
}

Figure errors_chart(Caption caption, std::span<const JsonField> cells) {
  Chart chart{.caption = std::move(caption)};
  int layers = 0;
  for (const JsonField& cell : cells) {
    const std::vector<JsonField> items = cell["layers"].items();
    layers = std::max(layers, static_cast<int>(items.size()));
    chart.series.push_back(mean_series(cell_name(cell), chart.series.size(), items, "own_error"));
  }
  chart.x = counting_axis("layer", layers);
  chart.y =
      in_percent(axis_from_zero("own error (% of the output's length)", y_values(chart.series)));
  chart.caption.notes.emplace_back(
      "Each layer has full's inputs. Means are from a cell's first change on.");
  return draw_chart(chart);
}

Figure error_map(Caption caption, const JsonField& cell, const Axis& scale) {
  ColourGrid grid{.caption = std::move(caption),
                  .rows = GridSide{"layer"},
                  .columns = GridSide{"first position"},
                  .scale = scale};
  for (const JsonField& stretch : cell["positions"].items()) {
    grid.columns.names.push_back(std::to_string(stretch["first"].count()));
  }
  for (const JsonField& layer : cell["layers"].items()) {
    std::vector<GridBox>& row = grid.boxes.emplace_back();
    for (const double error : layer["error_by_position"].list(&JsonField::number))
      row.push_back({error});
  }
  grid.rows.names = numbered(grid.boxes.size());
  return draw_grid(grid);
}

void add_errors_figures(AnalysisParts& parts, const JsonField& result,
                        std::span<const JsonField> cells) {
  const auto caption = [&](std::string title, std::span<const JsonField> shown,
                           bool with_intervals = true) {
    Caption made = parts.caption(std::move(title), parts.subtitle({&result, 1}, with_intervals));
    for (const JsonField& cell : shown) {
      for (const std::string& warning : cell["warnings"].list(&JsonField::text)) {
        made.notes.push_back(fmt::format("Warning for {}: {}", cell_name(cell), warning));
      }
    }
    return made;
  };
  const int length = result["length"].small_count();
  const std::string error_label = "error (% of the output's length)";
  std::vector<Figure>& figures = parts.page.figures;
  figures.push_back(position_chart(caption("Divergence from full, by position", cells), cells,
                                   "kl_divergence", "KL(full || policy), in nats", length));
  figures.push_back(position_chart(caption("Error in attention outputs, by position", cells), cells,
                                   "error", error_label, length));
  figures.push_back(
      errors_chart(caption("Error that each layer's own eviction causes", cells), cells));

  std::vector<double> errors;
  for (const JsonField& cell : cells) {
    for (const JsonField& layer : cell["layers"].items()) {
      for (const double error : layer["error_by_position"].list(&JsonField::number))
        errors.push_back(error);
    }
  }
  const Axis scale = in_percent(axis_from_zero(error_label, errors));
  for (const JsonField& cell : cells) {
    figures.push_back(error_map(
        caption("Error in attention outputs: " + cell_name(cell), {&cell, 1}, false), cell, scale));
  }
}

}  // namespace

void add_policy_errors(AnalysisParts& parts) {
  if (!parts.results[0].has("errors")) return;
  Table summary =
      stretch_table("Distance from full, from the first position that a policy changes");
  for (const JsonField& result : parts.results) {
    const std::vector<JsonField> cells = result["errors"].items();
    for (const JsonField& cell : cells) {
      const std::string name =
          cell_name(cell) + (parts.results.size() > 1 ? "; " + result["label"].text() : "");
      summary.rows.push_back(stretch_row(name, cell["overall"]));
      add_tables(parts.page.section, cell, name);
    }
    add_errors_figures(parts, result, cells);
  }
  parts.summaries.push_back(std::move(summary));
  parts.explain(
      "Error is the distance of a layer's attention outputs from full's, as a share of their "
      "length. "
      "It includes what earlier layers hand on; own error does not, since there the layer has "
      "full's "
      "inputs. KL is that of the next token's distribution.");
}

}  // namespace kvstress
