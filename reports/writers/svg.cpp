// The plots, as the panels of one picture.
#include <algorithm>

#include "common/error.h"
#include "common/lists.h"
#include "reports/plots/canvas.h"
#include "reports/plots/plots.h"
#include "reports/writers/writers.h"

namespace kvstress {

size_t svg_columns(std::span<const Figure> figures) {
  const auto is_wide = [](const Figure& figure) { return figure.width > 1.5 * kFigureWidth; };
  if (std::ranges::any_of(figures, is_wide)) return 1;
  return figures.size() > 4 ? 3 : 2;
}

std::string svg_file(std::span<const Figure> figures, size_t columns) {
  return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n" + svg_element(figures, columns);
}

std::string write_svg(std::span<const StoredRun> runs, const ReportOptions& options) {
  std::vector<Figure> figures;
  for (const PlotKind& kind : all_plot_kinds()) {
    const bool is_named = holds(options.plots, kind.name);
    // The paper's figure has a size of its own, and repeats `memory` unless there is a suite.
    if (!is_named && (!options.plots.empty() || kind.name == "paper")) continue;
    for (Figure& figure : draw_plots(kind, runs, options)) figures.push_back(std::move(figure));
  }
  if (figures.empty()) {
    throw Error(
        "there is nothing to plot: `paper`, `budget` and `memory` need a compressed cell, `length` "
        "a task at several lengths, `depth` a probe at several depths or lengths, `failures` a "
        "compressed cell of a probe with a needle, and `position` the perplexity task");
  }
  return svg_file(figures, runs.size() > 1 ? runs.size() : svg_columns(figures));
}

}  // namespace kvstress
