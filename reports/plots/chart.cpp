#include "reports/plots/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "reports/escape.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr int kMostSteps = 6;

std::pair<double, double> finite_range(std::span<const double> values) {
  std::vector<double> finite;
  std::copy_if(values.begin(), values.end(), std::back_inserter(finite),
               [](double value) { return std::abs(value) < 1e300; });
  if (finite.empty()) return {0, 1};
  const auto [low, high] = std::minmax_element(finite.begin(), finite.end());
  if (*high - *low > 1e-4 * std::abs(*high) + 1e-12) return {*low, *high};
  return {*low, *high + std::max(std::abs(*high) / 10, 1.0)};
}

// 1, 2 or 5 times a power of ten.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

Axis stepped_axis(std::string label, double low, double high, double step) {
  constexpr double kRoundingSlack = 1e-9;
  const double first = std::floor(low / step + kRoundingSlack);
  const auto steps = static_cast<int>(std::ceil(high / step - kRoundingSlack) - first);
  Axis axis{std::move(label), first * step, (first + std::max(steps, 1)) * step};
  for (int i = 0; i <= std::max(steps, 1); ++i) {
    const double at = (first + i) * step;
    axis.ticks.push_back({at, fmt::format("{:g}", at)});
  }
  return axis;
}

// Okabe and Ito's palette for colour-blind readers, without its pale yellow.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                 "#e69f00", "#56b4e9", "#444444"};
constexpr std::array kDashes = {"none", "7 3",  "2 2.5",       "9 3 2 3",
                                "4 4",  "12 4", "6 2 1 2 1 2", "3 6"};
constexpr Pen kGridPen{.colour = "#e4e4e4"};
constexpr Pen kFullPen{.colour = "#000000", .width = 1};
constexpr Pen kMarkPen{.colour = "#555555", .width = 1, .dashes = "2 3"};

Pen pen_of(const Series& series) {
  return {kColours[series.style % kColours.size()], 1.6, kDashes[series.style % kDashes.size()]};
}

// Each round through the colours starts one marker later.
Marker marker_of(const Series& series) {
  return static_cast<Marker>((series.style + series.style / kColours.size()) % kColours.size());
}

Axis score_axis(const Chart& chart) {
  const std::string label = show_metric(chart.metric);
  if (chart.metric.is_bounded()) return percent_axis(label);
  std::vector<double> values;
  const auto cover = [&](const Interval& score) {
    // A wild interval is cut off at the edge, and does not flatten every curve.
    const double reach = 3 * std::abs(score.value);
    values.insert(values.end(), {score.value, std::max(score.low, score.value - reach),
                                 std::min(score.high, score.value + reach)});
  };
  if (chart.full) cover(*chart.full);
  for (const Series& series : chart.series) {
    for (const ChartPoint& point : series.points) cover(point.score);
  }
  const auto [low, high] = std::minmax_element(values.begin(), values.end());
  const bool spans_decades = chart.metric.kind == MetricKind::kPerplexity && *high > 20 * *low;
  return spans_decades ? logarithmic_axis(label, values, 10) : linear_axis(label, values);
}

// Where the plot starts: further right if the ticks' labels would run into the axis's own.
double left_edge(const Axis& y) {
  constexpr double kUsualEdge = 64;
  constexpr int kUsualCharacters = 4;
  constexpr double kDigitWidth = 7;
  if (y.label.empty()) return kUsualEdge;
  int longest = kUsualCharacters;
  for (const Tick& tick : y.ticks) longest = std::max<int>(longest, display_width(tick.label));
  return kUsualEdge + (longest - kUsualCharacters) * kDigitWidth;
}

class ChartPainter {
 public:
  explicit ChartPainter(const Chart& chart)
      : chart_(chart), y_(chart.y ? *chart.y : score_axis(chart)), left_(left_edge(y_)) {}

  Figure paint() {
    top_ = chart_.caption.draw_head(canvas_, kFigureWidth) + 14;
    draw_axes();
    if (chart_.full) draw_full(*chart_.full);
    for (const Series& series : chart_.series) draw_intervals(series);
    for (const Series& series : chart_.series) draw_curve(series);
    draw_marks();
    const double end = chart_.caption.draw_notes(canvas_, draw_legend() + 4, kFigureWidth);
    return canvas_.finish(chart_.caption.title, {kFigureWidth, end + kFigureMargin});
  }

 private:
  static constexpr double kRight = kFigureWidth - 22;
  static constexpr double kHeight = 220;
  static constexpr double kAxisOffset = 7;  // Keeps markers at the ends clear of the axes.

  double x_of(double x) const { return left_ + chart_.x.share_at(x) * (kRight - left_); }
  double y_of(double y) const { return top_ + (1 - y_.share_at(y)) * kHeight; }

  void draw_axes() {
    const double floor = top_ + kHeight + kAxisOffset;
    const double wall = left_ - kAxisOffset;
    for (const auto& [at, label] : y_.ticks) {
      canvas_.line({wall, y_of(at)}, {kRight, y_of(at)}, kGridPen);
      canvas_.line({wall - 4, y_of(at)}, {wall, y_of(at)}, {});
      canvas_.text({wall - 7, y_of(at) + 4}, label, {.anchor = "end"});
    }
    for (const auto& [at, label] : chart_.x.ticks) {
      canvas_.line({x_of(at), floor}, {x_of(at), floor + 4}, {});
      canvas_.text({x_of(at), floor + 16}, label, {.anchor = "middle"});
    }
    canvas_.line({wall, top_}, {wall, top_ + kHeight}, {});
    canvas_.line({left_, floor}, {kRight, floor}, {});
    canvas_.text({(left_ + kRight) / 2, floor + 32}, chart_.x.label, {.anchor = "middle"});
    canvas_.text({18, top_ + kHeight / 2}, y_.label, {.anchor = "middle", .upright = true});
  }

  void draw_full(const Interval& score) {
    canvas_.box({left_, y_of(score.high)}, {kRight - left_, y_of(score.low) - y_of(score.high)},
                kFullPen.colour, 0.07);
    canvas_.line({left_, y_of(score.value)}, {kRight, y_of(score.value)}, kFullPen);
  }

  // Labels stand on the side of their line that has more room, and those of x each lower.
  void draw_marks() {
    Font font{.size = 10, .anchor = "end", .colour = kMarkPen.colour};
    for (const auto& [at, label] : chart_.y_marks) {
      canvas_.line({left_, y_of(at)}, {kRight, y_of(at)}, kMarkPen);
      canvas_.text({kRight, y_of(at) + (y_.share_at(at) > 0.94 ? 12 : -4)}, label, font);
    }
    double y = top_ - 3;
    for (const auto& [at, label] : chart_.x_marks) {
      const bool on_the_left = chart_.x.share_at(at) > 0.5;
      font.anchor = on_the_left ? "end" : "start";
      canvas_.line({x_of(at), top_ - 10}, {x_of(at), top_ + kHeight + kAxisOffset}, kMarkPen);
      canvas_.text({x_of(at) + (on_the_left ? -4 : 4), y}, label, font);
      y += 14;
    }
  }

  void draw_intervals(const Series& series) {
    const std::string_view colour = pen_of(series).colour;
    if (chart_.intervals == IntervalStyle::kBars || series.points.size() == 1 || !series.joined) {
      for (const auto& [at, score] : series.points) {
        if (score.low == score.high) continue;
        const double x = x_of(at);
        const Pen thin{colour, 0.8};
        canvas_.line({x, y_of(score.low)}, {x, y_of(score.high)}, thin);
        for (const double end : {score.low, score.high}) {
          canvas_.line({x - 2.5, y_of(end)}, {x + 2.5, y_of(end)}, thin);
        }
      }
      return;
    }
    std::vector<Point> outline;
    for (const auto& [at, score] : series.points) {
      outline.insert(outline.begin(), {x_of(at), y_of(score.low)});
      outline.push_back({x_of(at), y_of(score.high)});
    }
    canvas_.area(outline, colour, chart_.series.size() > 3 ? 0.09 : 0.15);
  }

  void draw_curve(const Series& series) {
    std::vector<Point> points;
    points.reserve(series.points.size());
    for (const auto& [at, score] : series.points) points.push_back({x_of(at), y_of(score.value)});
    if (series.joined) canvas_.polyline(points, pen_of(series));
    if (!series.marked && points.size() > 1) return;
    for (const Point& point : points)
      canvas_.marker(point, marker_of(series), pen_of(series).colour);
  }

  // Keys flow like words. Returns the y below them.
  double draw_legend() {
    constexpr double kKeyWidth = 30;
    constexpr double kRowHeight = 17;
    const Font font;
    Point next{kFigureMargin, top_ + kHeight + 58};
    const auto key = [&](const std::string& label, const std::optional<Pen>& pen) {
      const double width = kKeyWidth + 5 + display_width(printable(label)) * font.character_width();
      if (next.x > kFigureMargin && next.x + width > kFigureWidth - kFigureMargin) {
        next = {kFigureMargin, next.y + kRowHeight};
      }
      const Point centre{next.x + kKeyWidth / 2, next.y};
      if (pen) canvas_.line(next, {next.x + kKeyWidth, next.y}, *pen);
      const double room = kFigureWidth - kKeyWidth - 2 * kFigureMargin;
      const double top = next.y - 7;
      const double end = canvas_.paragraph({next.x + kKeyWidth + 5, top}, room, label, font);
      next = {next.x + width + 16, next.y + (end - top) - 1.3 * font.size};
      return centre;
    };
    if (chart_.full) key(std::string(kFullPolicy), kFullPen);
    for (const Series& series : chart_.series) {
      if (series.label.empty()) continue;
      const Pen pen = pen_of(series);
      const Point centre = key(series.label, series.joined ? std::optional(pen) : std::nullopt);
      if (series.marked) canvas_.marker(centre, marker_of(series), pen.colour);
    }
    return next.y + kRowHeight / 2;
  }

  const Chart& chart_;
  Axis y_;
  double left_;
  Canvas canvas_;
  double top_ = 0;
};

}  // namespace

double Axis::share_at(double value) const {
  const auto scaled = [&](double x) { return logarithmic ? std::log(x) : x; };
  return (scaled(std::clamp(value, low, high)) - scaled(low)) / (scaled(high) - scaled(low));
}

Axis linear_axis(std::string label, std::span<const double> values) {
  const auto [low, high] = finite_range(values);
  return stepped_axis(std::move(label), low, high, round_step((high - low) / kMostSteps));
}

Axis logarithmic_axis(std::string label, std::span<const double> values, double base) {
  std::vector<double> exponents;
  for (const double value : values) {
    if (value > 0 && value < 1e200) exponents.push_back(std::log(value) / std::log(base));
  }
  const auto [low, high] = finite_range(exponents);
  Axis axis = stepped_axis(std::move(label), low, high, std::ceil((high - low) / (kMostSteps + 2)));
  axis.logarithmic = true;
  axis.low = std::pow(base, axis.low);
  axis.high = std::pow(base, axis.high);
  for (Tick& tick : axis.ticks) {
    tick.at = std::pow(base, tick.at);
    tick.label = fmt::format("{:g}", tick.at);
  }
  return axis;
}

Axis percent_axis(std::string label) {
  return {.label = std::move(label),
          .ticks = {{0, "0"}, {0.25, "25"}, {0.5, "50"}, {0.75, "75"}, {1, "100"}}};
}

Axis counting_axis(std::string label, int count) {
  Axis axis{std::move(label), 0, std::max(count - 1.0, 1.0)};
  const auto step = static_cast<int64_t>(round_step(std::max(axis.high / (kMostSteps + 2), 1.0)));
  for (int64_t at = 0; at < count; at += step) {
    axis.ticks.push_back({static_cast<double>(at), std::to_string(at)});
  }
  return axis;
}

std::vector<double> x_values(std::span<const Series> series, std::vector<double> values) {
  for (const Series& each : series) {
    for (const ChartPoint& point : each.points) values.push_back(point.x);
  }
  return values;
}

std::vector<double> y_values(std::span<const Series> series, std::vector<double> values) {
  for (const Series& each : series) {
    for (const auto& [x, y] : each.points) values.insert(values.end(), {y.value, y.low, y.high});
  }
  return values;
}

void sort_points(std::span<Series> series) {
  for (Series& each : series) std::ranges::stable_sort(each.points, {}, &ChartPoint::x);
}

Figure draw_chart(const Chart& chart) { return ChartPainter(chart).paint(); }

}  // namespace kvstress
