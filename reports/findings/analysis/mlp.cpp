#include "reports/findings/analysis/parts.h"

namespace kvstress {
namespace {

Table mlp_table(std::string title, const std::string& first_column) {
  return table_with_columns(std::move(title), {first_column},
                            {"cosine", "|x|", "|MLP(x)|", "|F(x)|"});
}

TableRow mlp_row(std::string name, const JsonField& figures) {
  return {"",
          {{std::move(name)},
           mean_entry(figures["cosine"], MeanStyle::kFourDecimals),
           mean_entry(figures["input_length"], MeanStyle::kThreeDigits),
           mean_entry(figures["mlp_length"], MeanStyle::kThreeDigits),
           mean_entry(figures["output_length"], MeanStyle::kThreeDigits, false)}};
}

void add_mlp_figures(AnalysisParts& parts, std::span<const LayerFigures> results) {
  const std::string label = "cosine of x and F(x)";
  Chart cosines{.caption = parts.caption("Cosine between the MLP block's input and output",
                                         parts.subtitle(parts.results)),
                .x = counting_axis("layer", most_layers(results))};
  Chart lengths{.caption = parts.caption("Lengths of the MLP block's input and of what it adds",
                                         cosines.caption.subtitle),
                .x = cosines.x};
  for (const LayerFigures& result : results) {
    const std::string whose = results.size() > 1 ? result.label + ": " : "";
    const size_t style = lengths.series.size();
    cosines.series.push_back(mean_series(results.size() > 1 ? result.label : "",
                                         style_of_result(cosines.series.size(), results.size()),
                                         result.layers, "cosine"));
    lengths.series.push_back(mean_series(whose + "|x|", style, result.layers, "input_length"));
    lengths.series.push_back(
        mean_series(whose + "|MLP(x)|", style + 1, result.layers, "mlp_length"));
    lengths.series.back().marked = false;
  }
  std::vector<double> range = y_values(cosines.series);
  range.push_back(1);
  cosines.y = linear_axis(label, range);
  lengths.y = logarithmic_axis("mean length", y_values(lengths.series), 10);

  std::vector<Figure>& figures = parts.page.figures;
  figures.push_back(results.size() <= kMostCurves
                        ? draw_chart(cosines)
                        : results_by_layer(parts.caption(cosines.caption.title,
                                                         parts.subtitle(parts.results, false)),
                                           results, "cosine", *cosines.y, MeanStyle::kThreeDigits));
  figures.push_back(
      2 * results.size() <= kMostCurves
          ? draw_chart(lengths)
          : results_in_order(parts.caption("MLP cosine over all layers", cosines.caption.subtitle),
                             results, {{"cosine", ""}}, std::nullopt, label));
}

}  // namespace

void add_mlp_cosines(AnalysisParts& parts) {
  if (!parts.results[0].has("mlp")) return;
  Table summary = mlp_table("The MLP block's input and output, over all layers", "model");
  std::vector<LayerFigures> results;
  for (const JsonField& each : parts.results) {
    const LayerFigures& result = results.emplace_back(layer_figures(each, each["mlp"]));
    summary.rows.push_back(mlp_row(result.label, result.all_layers));
    Table table = mlp_table("The MLP block by layer: " + result.label, "layer");
    for (size_t layer = 0; layer < result.layers.size(); ++layer) {
      table.rows.push_back(mlp_row(std::to_string(layer), result.layers[layer]));
    }
    parts.page.section.tables.push_back(std::move(table));
  }
  parts.summaries.push_back(std::move(summary));
  add_mlp_figures(parts, results);
  parts.explain(
      "The cosine is that of x, the residual stream after attention, and F(x), the layer's output, "
      "averaged over tokens.");
}

}  // namespace kvstress
