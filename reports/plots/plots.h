// Which plots a report has. Each kind is a function from a run to its figures.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "reports/formats.h"
#include "reports/plots/canvas.h"

namespace kvstress {

struct PlotSource {
  const Report& report;
  const ReportOptions& options;
  std::string label;
  // Of all the runs shown. A policy's place here picks its style, which is so the same everywhere.
  std::span<const std::string> policies;
};

struct PlotKind {
  std::string_view name;
  std::string_view title;
  std::vector<Figure> (*draw)(const PlotSource& source);
};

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

}  // namespace kvstress
