// A line chart of scores with their intervals. Series differ in colour, in dashes and in marker, so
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

struct Series {
  std::string label;
  size_t style = 0;
  std::vector<ChartPoint> points;
};

enum class IntervalStyle { kBands, kBars };

struct Chart {
  Caption caption;
  Axis x;
  MetricDescription metric;
  std::vector<Series> series;
  std::optional<Interval> full;  // Drawn as a level across the chart.
  IntervalStyle intervals = IntervalStyle::kBands;
};

Figure draw_chart(const Chart& chart);

}  // namespace kvstress
