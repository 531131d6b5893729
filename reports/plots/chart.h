// Line charts and heat maps of any numbers, and their axes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "records/run.h"
#include "reports/plots/canvas.h"

namespace kvstress {

struct Tick {
  double at = 0;
  std::string label;
};

// The range and the ticks of one side of a chart.
struct Axis {
  std::string label;
  double low = 0;
  double high = 1;
  bool logarithmic = false;
  std::vector<Tick> ticks;

  // From 0 at `low` to 1 at `high`. Values beyond them, infinities too, stay on the edge.
  double share_at(double value) const;
};

// Both cover the finite `values`, and end on round numbers.
Axis linear_axis(std::string label, std::span<const double> values);
// Ticks at powers of `base`. Values that are not above 0 are ignored.
Axis logarithmic_axis(std::string label, std::span<const double> values, double base);
// From 0 to 1, with ticks in percent.
Axis percent_axis(std::string label);
// From 0 to count - 1 exactly, with ticks at whole numbers.
Axis counting_axis(std::string label, int count);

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
  bool joined = true;      // By a line.
  bool marked = true;      // Each point, with the series' marker.
  bool is_chosen = false;  // Among many, it stands out.
};

// A dotted line across the chart, with its label beside it.
struct ChartMark {
  double at = 0;
  std::string label;
};

enum class IntervalStyle { kBands, kBars };

struct ChartSize {
  double width = kFigureWidth;
  double height = 220;  // Of the frame.
  double font = 11;
  double left = 64;  // Of the frame, beside ticks of so many characters.
  int tick_characters = 4;
  size_t most_series = 6;  // That one frame shows alike.
};

// 3.33 inches at CSS's 96 to the inch: one column of a two-column paper.
constexpr ChartSize kColumnChart{320, 170, 10, 54, 3, 4};

// A line chart of values, with any intervals. A few series differ in colour, in dashes and in
// marker, so that any one of the three is enough to tell them apart.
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
  std::string full_label{kFullPolicy};
  ChartSize size;
};

// What axes are made from: the points' x, or their values and the ends of their intervals. They are
// added to `values`.
std::vector<double> x_values(std::span<const Series> series, std::vector<double> values = {});
std::vector<double> y_values(std::span<const Series> series, std::vector<double> values = {});

// Puts each series' points in the order of x.
void sort_points(std::span<Series> series);

Figure draw_chart(const Chart& chart);

// From dark blue at 0 to pale yellow at 1, and the colour of text that can be read on it.
std::string colour_at(double share);
std::string_view ink_at(double share);

struct GridBox {
  std::optional<double> value;  // A box without one is grey.
  std::string text;             // Left out unless every box has room for its own.
  bool outlined = false;
};

struct GridSide {
  std::string label;
  std::vector<std::string> names;  // One a row or column. Only as many as fit are written.
};

// A heat map of any table of numbers, with a colour key.
struct ColourGrid {
  Caption caption;
  GridSide rows;  // From the top down.
  GridSide columns;
  std::vector<std::vector<GridBox>> boxes;  // [row][column]
  Axis scale;                               // Of the colours. It is drawn as the key.
  // What grey and outlined boxes mean. The key has an entry for each that is not empty.
  std::string grey_means;
  std::string outline_means;
};

Figure draw_grid(const ColourGrid& grid);

// "0", "1", ...
std::vector<std::string> numbered(size_t count);

}  // namespace kvstress
