// A line chart of values, with any intervals. Series differ in colour, in dashes and in marker, so
// that any one of the three is enough to tell them apart.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reports/plots/axis.h"
#include "reports/plots/caption.h"

namespace kvstress {

struct ChartPoint {
  double x = 0;
  Interval score;
};

// A point with no interval.
inline ChartPoint exact_point(double x, double y) { return {x, {y, y, y}}; }

struct Series {
  std::string label;  // An empty one has no place in the legend.
  size_t style = 0;
  std::vector<ChartPoint> points;
  bool joined = true;  // By a line.
  bool marked = true;  // Each point, with the series' marker.
};

// A dotted line across the chart, with its label beside it.
struct ChartMark {
  double at = 0;
  std::string label;
};

enum class IntervalStyle { kBands, kBars };

struct Chart {
  Caption caption;
  Axis x;
  MetricDescription metric;
  std::vector<Series> series;
  std::optional<Interval> full;  // Drawn as a level across the chart.
  IntervalStyle intervals = IntervalStyle::kBands;
  std::optional<Axis> y;  // Without it, the axis follows from `metric`.
  std::vector<ChartMark> y_marks;
  std::vector<ChartMark> x_marks;
};

// What axes are made from: the points' x, or their values and the ends of their intervals. They are
// added to `values`.
std::vector<double> x_values(std::span<const Series> series, std::vector<double> values = {});
std::vector<double> y_values(std::span<const Series> series, std::vector<double> values = {});

Figure draw_chart(const Chart& chart);

}  // namespace kvstress
