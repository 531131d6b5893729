#include "reports/plots/plots.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "common/lists.h"
#include "common/text.h"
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

struct Concerned {
  std::vector<const Cell*> cells;
  int samples = 0;
  int of_samples = 0;
};

std::string name_concerned(const Concerned& concerned, std::span<const Cell* const> all) {
  constexpr size_t kMostNames = 6;
  if (concerned.cells.size() == all.size()) return "";
  std::set<std::string> names;
  for (const Cell* cell : concerned.cells) names.insert(show_method(cell->key));
  const auto is_named = [&](const Cell* cell) { return names.contains(show_method(cell->key)); };
  const size_t named = std::ranges::count_if(all, is_named);
  if (names.size() > kMostNames || named != concerned.cells.size()) {
    return fmt::format(" for {} of {} cells", concerned.cells.size(), all.size());
  }
  return " for " + join(std::vector(names.begin(), names.end()), ", ");
}

}  // namespace

std::vector<std::string> warning_notes(const Report& report, std::span<const Cell* const> cells) {
  std::vector<std::string> notes;
  for (const std::string& warning : report.all_warnings()) notes.push_back("Warning: " + warning);
  std::map<std::string, Concerned> by_text;
  for (const Cell* cell : cells) {
    for (const CellWarning& warning : cell->warnings) {
      Concerned& concerned = by_text[warning.text];
      concerned.cells.push_back(cell);
      concerned.samples += warning.samples.value_or(cell->n);
      concerned.of_samples += cell->n;
    }
  }
  for (const auto& [text, concerned] : by_text) {
    notes.push_back(fmt::format("Warning{}: {}", name_concerned(concerned, cells), text));
    if (concerned.samples == concerned.of_samples) continue;
    notes.back() += fmt::format(" ({} of {} samples)", concerned.samples, concerned.of_samples);
  }
  return notes;
}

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
