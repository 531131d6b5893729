#include "reports/plots/plots.h"

#include <algorithm>
#include <array>
#include <set>

#include "common/lists.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr std::array kPlotKinds = {
    PlotKind{"paper", "Average against measured memory", plot_paper},
    PlotKind{"budget", "Score against budget", plot_budgets},
    PlotKind{"memory", "Score against measured memory", plot_memory},
    PlotKind{"length", "Score against length", plot_lengths},
    PlotKind{"depth", "Score by depth and length", plot_depths},
    PlotKind{"failures", "Failures by what became of the needle", plot_failures},
    PlotKind{"position", "Score by position in the sequence", plot_positions},
};

// Those with a budget first, since they are in every plot and get the clearest styles.
std::vector<std::string> policies_of(std::span<const StoredRun> runs) {
  std::set<std::pair<bool, std::string>> ranked;
  for (const StoredRun& run : runs) {
    for (const Cell& cell : run.report.cells) {
      if (!cell.is_reference()) ranked.emplace(!cell.key.budget, cell.key.policy);
    }
  }
  return list_of(ranked, [](const auto& entry) { return entry.second; });
}

}  // namespace

std::span<const PlotKind> all_plot_kinds() { return kPlotKinds; }

std::vector<Figure> draw_plots(const PlotKind& kind, std::span<const StoredRun> runs,
                               const ReportOptions& options) {
  const std::vector<std::string> policies = policies_of(runs);
  const std::vector<std::string> labels = run_labels(runs);
  std::vector<Figure> figures;
  for (size_t i = 0; i < runs.size(); ++i) {
    for (Figure& figure :
         kind.draw({runs[i].report, options, labels[i], policies, runs[i].conclusions})) {
      const auto twin = std::find_if(figures.rbegin(), figures.rend(), [&](const Figure& other) {
        return other.title == figure.title;
      });
      figures.insert(twin == figures.rend() ? figures.end() : twin.base(), std::move(figure));
    }
  }
  return figures;
}

std::vector<Figure> lead_figures(std::span<const StoredRun> runs, const ReportOptions& options) {
  constexpr size_t kMostLeading = 6;
  std::vector<Figure> figures = draw_plots(kPlotKinds[0], runs, options);
  figures.resize(std::min(figures.size(), kMostLeading));
  return figures;
}

}  // namespace kvstress
