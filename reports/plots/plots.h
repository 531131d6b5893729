// Which plots a report has. Each kind is a function from a run to its figures.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "reports/formats.h"
#include "reports/memory.h"
#include "reports/plots/canvas.h"

namespace kvstress {

struct PlotSource {
  const Report& report;
  const ReportOptions& options;
  std::string label;
  // Of all the runs shown. A policy's place here picks its style, which is so the same everywhere.
  std::span<const std::string> policies;
  const Conclusions& conclusions;
};

struct PlotKind {
  std::string_view name;
  std::string_view title;
  std::vector<Figure> (*draw)(const PlotSource& source);
};

// The points of one figure for a paper, references included.
struct PaperPlot {
  NamedBoard of;
  std::optional<Regime> regime;
  MemoryMeasure measure;
  std::vector<const MethodScore*> points;
};

// One for each of leading_boards() and each regime, where some method's memory is known.
std::vector<PaperPlot> paper_plots(const Report& report, const Conclusions& conclusions);
Figure draw_paper_plot(const PaperPlot& plot, const Report& report, const std::string& run_label);

// For a caption: the run's warnings, then each warning of the cells once, with whom it concerns.
std::vector<std::string> warning_notes(const Report& report, std::span<const Cell* const> cells);

std::vector<Figure> plot_paper(const PlotSource& source);
std::vector<Figure> plot_budgets(const PlotSource& source);
std::vector<Figure> plot_memory(const PlotSource& source);
std::vector<Figure> plot_lengths(const PlotSource& source);
std::vector<Figure> plot_depths(const PlotSource& source);
std::vector<Figure> plot_failures(const PlotSource& source);
std::vector<Figure> plot_positions(const PlotSource& source);

std::span<const PlotKind> all_plot_kinds();

// The figures of all runs, with those of the same title next to each other.
std::vector<Figure> draw_plots(const PlotKind& kind, std::span<const StoredRun> runs,
                               const ReportOptions& options);

// The first few of the kind `paper`, with which a page opens.
std::vector<Figure> lead_figures(std::span<const StoredRun> runs, const ReportOptions& options);

}  // namespace kvstress
