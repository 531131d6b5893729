#include <fmt/core.h>

#include <utility>

#include "reports/findings/analysis/parts.h"

namespace kvstress {
namespace {

Table persistence_table(std::string title, const std::vector<std::string>& texts) {
  return table_with_columns(std::move(title), texts,
                            {"ratio (%)", "pivotal share (%)", "chance (%)", "above chance"});
}

void add_row(Table& table, std::string heading, std::vector<TableEntry> entries,
             const JsonField& figures) {
  const int64_t left_out = figures["heads_left_out"].count();
  if (left_out > 0) {
    entries[0].marks = fmt::format("a({}/{})", left_out, figures["heads"].count());
    table.notes = {{"a",
                    "These heads, counted once a passage, have no ratio: no query of the second "
                    "half gave a token of the first more than the threshold. A passage with no "
                    "other head is not in the n of the ratio."}};
  }
  entries.insert(entries.end(), {mean_entry(figures["ratio"], MeanStyle::kPercent),
                                 mean_entry(figures["pivotal_share"], MeanStyle::kPercent),
                                 mean_entry(figures["chance"], MeanStyle::kPercent, false),
                                 mean_entry(figures["above_chance"], MeanStyle::kSignedPercent)});
  table.rows.push_back({std::move(heading), std::move(entries)});
}

Table summary_table(std::span<const JsonField> results) {
  Table table = persistence_table("Persistence of importance, over all layers", {"threshold"});
  for (const JsonField& result : results) {
    std::string heading = fmt::format("{}, n = {}", result["label"].text(), result["n"].count());
    for (const JsonField& variant : result["persistence"].items()) {
      const std::string threshold = variant["threshold"].text();
      const std::string heads = variant["heads"].text();
      if (threshold != "1/t" && threshold != "1/i")
        variant["threshold"].refuse("should be 1/t or 1/i");
      if (heads != "query" && heads != "kv") variant["heads"].refuse("should be query or kv");
      const std::string name = threshold + (heads == "kv" ? ", KV" : "");
      add_row(table, std::exchange(heading, ""), {{name}}, variant["all_layers"]);
    }
  }
  return table;
}

Table layer_table(const LayerFigures& result, std::string_view threshold) {
  Table table = persistence_table(
      fmt::format("Persistence by layer, threshold {}: {}", threshold, result.label), {"layer"});
  for (size_t layer = 0; layer < result.layers.size(); ++layer) {
    add_row(table, "", {{std::to_string(layer)}}, result.layers[layer]);
  }
  return table;
}

Figure persistence_chart(Caption caption, std::span<const LayerFigures> results) {
  Chart chart{.caption = std::move(caption),
              .x = counting_axis("layer", most_layers(results)),
              .y = percent_axis("%")};
  for (const LayerFigures& result : results) {
    const std::string whose = results.size() > 1 ? result.label + ": " : "";
    const size_t style = chart.series.size();
    chart.series.push_back(mean_series(whose + "persistence ratio", style, result.layers, "ratio"));
    chart.series.push_back(
        mean_series(whose + "pivotal share", style + 1, result.layers, "pivotal_share"));
    chart.series.back().marked = false;
  }
  chart.caption.notes.emplace_back(
      "A random set of the pivotal set's size would score the pivotal share.");
  return draw_chart(chart);
}

void add_persistence_figures(AnalysisParts& parts, std::span<const LayerFigures> results,
                             std::string_view threshold) {
  const auto caption = [&](std::string_view what, bool with_intervals) {
    return parts.caption(fmt::format("{}, threshold {}", what, threshold),
                         parts.subtitle(parts.results, with_intervals));
  };
  Chart above{.caption = caption("Persistence above chance", true),
              .x = counting_axis("layer", most_layers(results)),
              .y_marks = {{0, ""}}};
  for (const LayerFigures& result : results) {
    above.series.push_back(mean_series(results.size() > 1 ? result.label : "",
                                       style_of_result(above.series.size(), results.size()),
                                       result.layers, "above_chance"));
  }
  std::vector<double> range = y_values(above.series);
  range.insert(range.end(), {0, 0.01});
  above.y = in_percent(linear_axis("persistence ratio minus chance (points)", range));

  std::vector<Figure>& figures = parts.page.figures;
  figures.push_back(results.size() <= kMostCurves
                        ? draw_chart(above)
                        : results_by_layer(caption("Persistence above chance", false), results,
                                           "above_chance", *above.y, MeanStyle::kSignedPercent));
  if (2 * results.size() <= kMostCurves) {
    figures.push_back(persistence_chart(caption("Persistence of importance", true), results));
    return;
  }
  figures.push_back(results_by_layer(caption("Persistence ratio", false), results, "ratio",
                                     percent_axis("persistence ratio (%)"), MeanStyle::kPercent));
  figures.push_back(results_by_layer(caption("Pivotal share", false), results, "pivotal_share",
                                     percent_axis("pivotal share (%)"), MeanStyle::kPercent));
  figures.push_back(results_in_order(
      caption("Persistence over all layers", true), results,
      {{"ratio", "persistence ratio"}, {"pivotal_share", "pivotal share"}}, percent_axis("%")));
}

}  // namespace

void add_persistence(AnalysisParts& parts) {
  if (!parts.results[0].has("persistence")) return;
  parts.summaries.push_back(summary_table(parts.results));
  for (const std::string_view threshold : {"1/t", "1/i"}) {
    std::vector<LayerFigures> results;
    for (const JsonField& result : parts.results) {
      for (const JsonField& variant : result["persistence"].items()) {
        if (variant["threshold"].text() != threshold || variant["heads"].text() != "query")
          continue;
        results.push_back(layer_figures(result, variant));
        parts.page.section.tables.push_back(layer_table(results.back(), threshold));
      }
    }
    add_persistence_figures(parts, results, threshold);
  }
  parts.explain(
      "A token of the first half, t tokens long, is pivotal if a query of that half gives it more "
      "than the threshold: 1/t, or 1/i for the i-th query. The ratio is how many of the first-half "
      "tokens that later queries give as much were pivotal. Chance is what a random set of the "
      "pivotal set's size would score, so only the points above chance are evidence of "
      "persistence. Rows marked KV average attention over each KV head's group, as policies do.");
}

}  // namespace kvstress
