// The words around a plot, so that it can be lifted into a paper by itself.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "records/run.h"
#include "reports/plots/canvas.h"

namespace kvstress {

constexpr double kFigureWidth = 460;
constexpr double kFigureMargin = 12;

struct Caption {
  std::string title;
  std::string subtitle;
  std::vector<std::string> notes;

  // Each returns the y below what it drew.
  double draw_head(Canvas& canvas, double width) const;
  double draw_notes(Canvas& canvas, double top, double width) const;
};

// The run's warnings, then each warning of the cells once, with whom it concerns.
std::vector<std::string> warning_notes(const Report& report, std::span<const Cell* const> cells);

}  // namespace kvstress
