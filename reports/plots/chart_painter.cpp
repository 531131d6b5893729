// Draws a line chart. A few series share one frame and a legend. Of many, the chosen ones stand out
// from the others in grey, or else each gets a small frame of its own.
#include <algorithm>
#include <array>
#include <cmath>

#include "reports/escape.h"
#include "reports/plots/chart.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// Okabe and Ito's palette for colour-blind readers, without its pale yellow.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                 "#e69f00", "#56b4e9", "#444444"};
constexpr std::array kDashes = {"none", "7 3",  "2 2.5",       "9 3 2 3",
                                "4 4",  "12 4", "6 2 1 2 1 2", "3 6"};
// Dark enough to stand out from the grey ones in print.
constexpr std::array kChosenPens = {Pen{"#004f80", 2.2}, Pen{"#a33c00", 2.2, "6 3"},
                                    Pen{"#00573f", 2.2, "2 2.5"}};
constexpr Pen kGridPen{.colour = "#e4e4e4"};
constexpr Pen kFullPen{.colour = "#000000", .width = 1};
constexpr Pen kMarkPen{.colour = "#555555", .width = 1, .dashes = "2 3"};
constexpr Pen kGreyPen{.colour = "#9a9a9a", .width = 1};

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
double left_edge(const Axis& y, const ChartSize& size) {
  constexpr double kDigitWidth = 7;
  if (y.label.empty()) return size.left;
  int longest = size.tick_characters;
  for (const Tick& tick : y.ticks) longest = std::max<int>(longest, display_width(tick.label));
  return size.left + (longest - size.tick_characters) * kDigitWidth;
}

// Evenly spaced, from the first.
std::vector<Tick> at_most_ticks(const std::vector<Tick>& ticks, size_t most) {
  std::vector<Tick> kept;
  const size_t step = std::max<size_t>(1, (ticks.size() + most - 1) / most);
  for (size_t i = 0; i < ticks.size(); i += step) kept.push_back(ticks[i]);
  return kept;
}

// The rectangle in which values are drawn.
struct ChartFrame {
  Canvas& canvas;
  const Axis& x;
  const Axis& y;
  Point corner;
  Point size;

  double right() const { return corner.x + size.x; }
  double bottom() const { return corner.y + size.y; }
  double x_of(double value) const { return corner.x + x.share_at(value) * size.x; }
  double y_of(double value) const { return corner.y + (1 - y.share_at(value)) * size.y; }

  std::vector<Point> places(const Series& series) const {
    return list_of(series.points, [&](const ChartPoint& point) {
      return Point{x_of(point.x), y_of(point.score.value)};
    });
  }

  void level(double value, const Pen& pen) const {
    canvas.line({corner.x, y_of(value)}, {right(), y_of(value)}, pen);
  }

  void full(const Interval& score) const {
    canvas.box({corner.x, y_of(score.high)}, {size.x, y_of(score.low) - y_of(score.high)},
               kFullPen.colour, 0.07);
    level(score.value, kFullPen);
  }

  void bars(const Series& series, std::string_view colour, double cap) const {
    for (const auto& [at, score] : series.points) {
      if (score.low == score.high) continue;
      const Pen thin{colour, 0.8};
      canvas.line({x_of(at), y_of(score.low)}, {x_of(at), y_of(score.high)}, thin);
      for (const double end : {score.low, score.high})
        canvas.line({x_of(at) - cap, y_of(end)}, {x_of(at) + cap, y_of(end)}, thin);
    }
  }

  void band(const Series& series, std::string_view colour, double opacity) const {
    std::vector<Point> outline;
    for (const auto& [at, score] : series.points) {
      outline.insert(outline.begin(), {x_of(at), y_of(score.low)});
      outline.push_back({x_of(at), y_of(score.high)});
    }
    canvas.area(outline, colour, opacity);
  }

  void dotted_curve(const Series& series, const Pen& pen, double radius) const {
    const std::vector<Point> points = places(series);
    if (series.joined) canvas.polyline(points, pen);
    if (!series.marked && points.size() > 1) return;
    for (const Point& point : points) canvas.dot(point, radius, pen.colour);
  }
};

class ChartPainter {
 public:
  explicit ChartPainter(const Chart& chart)
      : chart_(chart),
        y_(chart.y ? *chart.y : score_axis(chart)),
        width_(chart.size.width),
        left_(left_edge(y_, chart.size)),
        font_{.size = chart.size.font} {
    for (const Series& series : chart.series) {
      if (series.is_chosen && chosen_.size() < kChosenPens.size()) chosen_.push_back(&series);
      label_width_ = std::max(label_width_,
                              text_width(series.label, {.size = kSmall, .bold = series.is_chosen}));
    }
    label_width_ = std::max(label_width_, text_width(chart.full_label, {.size = kSmall}));
  }

  Figure paint() {
    constexpr size_t kMostNamedAtEdge = 14;
    const bool is_crowded =
        chart_.series.size() > chart_.size.most_series && chart_.x_marks.empty() &&
        std::ranges::none_of(chart_.series, [](const Series& one) { return one.label.empty(); });
    const bool fits_edge = chart_.series.size() <= kMostNamedAtEdge && label_width_ < 0.3 * width_;
    top_ = chart_.caption.draw_head(canvas_, width_) + 14;
    const double bottom = !is_crowded                     ? draw_overlaid()
                          : !chosen_.empty() && fits_edge ? draw_greyed()
                                                          : draw_multiples();
    const double end = chart_.caption.draw_notes(canvas_, bottom + 4, width_);
    return canvas_.finish(chart_.caption.title,
                          {width_, end + (chart_.caption.notes.empty() ? 2 : kFigureMargin)});
  }

 private:
  static constexpr double kAxisOffset = 7;  // Keeps markers at the ends clear of the axes.
  static constexpr double kSmall = 9.5;     // Still 7 points at one column's width.

  Font anchored(std::string_view anchor) const { return {.size = font_.size, .anchor = anchor}; }

  void draw_axis_labels(Point middle, double baseline) {
    // Centred under the frame, as far as the figure's edges allow.
    const double half = std::min(width_ / 2, text_width(chart_.x.label, font_) / 2);
    canvas_.text({std::clamp(middle.x, half, width_ - half), baseline}, chart_.x.label,
                 anchored("middle"));
    canvas_.text({font_.size + 7, middle.y}, y_.label,
                 {.size = font_.size, .anchor = "middle", .upright = true});
  }

  ChartFrame draw_frame(double right) {
    const ChartFrame frame{
        canvas_, chart_.x, y_, {left_, top_}, {right - left_, chart_.size.height}};
    const double floor = frame.bottom() + kAxisOffset;
    const double wall = left_ - kAxisOffset;
    for (const auto& [at, label] : y_.ticks) {
      const double y = frame.y_of(at);
      canvas_.line({wall, y}, {right, y}, kGridPen);
      canvas_.line({wall - 4, y}, {wall, y}, {});
      canvas_.text({wall - 7, y + 4}, label, anchored("end"));
    }
    constexpr double kTickRoom = 28;
    for (const auto& [at, label] :
         at_most_ticks(chart_.x.ticks, 1 + static_cast<size_t>(frame.size.x / kTickRoom))) {
      canvas_.line({frame.x_of(at), floor}, {frame.x_of(at), floor + 4}, {});
      canvas_.text({frame.x_of(at), floor + 16}, label, anchored("middle"));
    }
    canvas_.line({wall, top_}, {wall, frame.bottom()}, {});
    canvas_.line({left_, floor}, {right, floor}, {});
    draw_axis_labels({(left_ + right) / 2, top_ + frame.size.y / 2}, floor + 32);
    if (chart_.full) frame.full(*chart_.full);
    return frame;
  }

  // Labels stand on the side of their line that has more room, and those of x each lower.
  void draw_marks(const ChartFrame& frame) {
    Font font{.size = 10, .anchor = "end", .colour = kMarkPen.colour};
    for (const auto& [at, label] : chart_.y_marks) {
      frame.level(at, kMarkPen);
      canvas_.text({frame.right(), frame.y_of(at) + (y_.share_at(at) > 0.94 ? 12 : -4)}, label,
                   font);
    }
    double y = top_ - 3;
    for (const auto& [at, label] : chart_.x_marks) {
      const bool on_the_left = chart_.x.share_at(at) > 0.5;
      const double x = frame.x_of(at);
      font.anchor = on_the_left ? "end" : "start";
      canvas_.line({x, top_ - 10}, {x, frame.bottom() + kAxisOffset}, kMarkPen);
      canvas_.text({x + (on_the_left ? -4 : 4), y}, label, font);
      y += 14;
    }
  }

  void draw_intervals(const ChartFrame& frame, const Series& series, std::string_view colour,
                      double opacity) const {
    if (chart_.intervals == IntervalStyle::kBars || series.points.size() == 1 || !series.joined) {
      frame.bars(series, colour, 2.5);
    } else {
      frame.band(series, colour, opacity);
    }
  }

  struct LegendKey {
    std::string label;
    std::optional<Pen> pen;
    std::optional<Marker> marker;
    std::string_view colour;
  };

  // Keys flow like words. Returns the y below them.
  double draw_legend(std::vector<LegendKey> keys, double y) {
    constexpr double kKeyWidth = 30;
    constexpr double kRowHeight = 17;
    if (chart_.full) keys.insert(keys.begin(), {chart_.full_label, kFullPen});
    Point next{kFigureMargin, y};
    for (const LegendKey& key : keys) {
      const double width = kKeyWidth + 5 + text_width(key.label, font_);
      if (next.x > kFigureMargin && next.x + width > width_ - kFigureMargin)
        next = {kFigureMargin, next.y + kRowHeight};
      if (key.pen) canvas_.line(next, {next.x + kKeyWidth, next.y}, *key.pen);
      if (key.marker) canvas_.marker({next.x + kKeyWidth / 2, next.y}, *key.marker, key.colour);
      const double room = width_ - kKeyWidth - 5 - 2 * kFigureMargin;
      const double top = next.y - 7;
      const double end = canvas_.paragraph({next.x + kKeyWidth + 5, top}, room, key.label, font_);
      next = {next.x + width + 16, next.y + (end - top) - 1.3 * font_.size};
    }
    return next.y + kRowHeight / 2;
  }

  double draw_overlaid() {
    const ChartFrame frame = draw_frame(width_ - 22);
    for (const Series& series : chart_.series)
      draw_intervals(frame, series, pen_of(series).colour, chart_.series.size() > 3 ? 0.09 : 0.15);
    std::vector<LegendKey> keys;
    for (const Series& series : chart_.series) {
      const Pen pen = pen_of(series);
      const std::vector<Point> points = frame.places(series);
      if (series.joined) canvas_.polyline(points, pen);
      if (series.marked || points.size() == 1) {
        for (const Point& point : points) canvas_.marker(point, marker_of(series), pen.colour);
      }
      if (series.label.empty()) continue;
      keys.push_back({series.label, series.joined ? std::optional(pen) : std::nullopt,
                      series.marked ? std::optional(marker_of(series)) : std::nullopt, pen.colour});
    }
    draw_marks(frame);
    return draw_legend(std::move(keys), frame.bottom() + 58);
  }

  struct EdgeName {
    Point end;  // Of its line.
    std::string_view text;
    Font font;
    double y = 0;
  };

  // Each stands as near to its line's height as the others allow, and a thread leads to it.
  void name_at_edge(const ChartFrame& frame, std::vector<EdgeName> names) {
    constexpr double kPitch = kSmall + 1.5;
    std::ranges::stable_sort(names, {}, [](const EdgeName& name) { return name.end.y; });
    // Halfway between pushing them all down and pushing them all up.
    double below = kInfinity;
    for (auto name = names.rbegin(); name != names.rend(); ++name)
      below = name->y = std::min(name->end.y, below - kPitch);
    double pushed = -kInfinity;
    double above = frame.corner.y - kPitch;
    for (EdgeName& name : names) {
      pushed = std::max(name.end.y, pushed + kPitch);
      above = name.y = std::max((name.y + pushed) / 2, above + kPitch);
    }
    below = frame.bottom() + 2 + kPitch;
    for (auto name = names.rbegin(); name != names.rend(); ++name)
      below = name->y = std::min(name->y, below - kPitch);
    for (const EdgeName& name : names) {
      const std::array thread = {Point{name.end.x + 3, name.end.y},
                                 Point{std::max(name.end.x, frame.right() - 8) + 3, name.end.y},
                                 Point{frame.right() + 14, name.y}};
      canvas_.polyline(thread, {"#777777", 0.6, "1 1.5"});
      canvas_.text({frame.right() + 16, name.y + 3.3}, name.text, name.font);
    }
  }

  double draw_greyed() {
    const ChartFrame frame = draw_frame(width_ - label_width_ - 20);
    std::vector<EdgeName> names;
    if (chart_.full)
      names.push_back(
          {{frame.right(), frame.y_of(chart_.full->value)}, chart_.full_label, {.size = kSmall}});
    for (const Series& series : chart_.series) {
      if (holds(chosen_, &series) || series.points.empty()) continue;
      frame.dotted_curve(series, kGreyPen, 1.7);
      names.push_back(
          {frame.places(series).back(), series.label, {.size = kSmall, .colour = "#555555"}});
    }
    for (size_t i = 0; i < chosen_.size(); ++i) {
      const Pen& pen = kChosenPens.at(i);
      draw_intervals(frame, *chosen_[i], pen.colour, 0.15);
      frame.dotted_curve(*chosen_[i], pen, 3);
      names.push_back({frame.places(*chosen_[i]).back(),
                       chosen_[i]->label,
                       {.size = kSmall, .colour = pen.colour, .bold = true}});
    }
    name_at_edge(frame, std::move(names));
    draw_marks(frame);
    return frame.bottom() + kAxisOffset + 36;
  }

  void draw_panel(const ChartFrame& frame, const Series& own, bool names_y, bool names_x) {
    // Each panel draws every other series, so that is only for so many.
    constexpr size_t kMostInBackground = 30;
    const Font font{.size = kSmall - 0.5, .anchor = "end", .colour = "#555555"};
    for (const auto& [at, label] : at_most_ticks(y_.ticks, 3)) {
      frame.level(at, kGridPen);
      if (names_y) canvas_.text({frame.corner.x - 6, frame.y_of(at) + 3}, label, font);
    }
    const double floor = frame.bottom() + 3;
    canvas_.line({frame.corner.x, floor}, {frame.right(), floor}, {"#555555", 0.7});
    for (const auto& [at, label] : at_most_ticks(chart_.x.ticks, 3)) {
      const double x = frame.x_of(at);
      canvas_.line({x, floor}, {x, floor + 2.5}, {"#555555", 0.7});
      // Those at the ends stay clear of the next panel's.
      const double half = text_width(label, font) / 2 - 5;
      if (!names_x) continue;
      canvas_.text({std::min(std::max(x, frame.corner.x + half), frame.right() - half), floor + 12},
                   label, {.size = font.size, .anchor = "middle", .colour = font.colour});
    }
    if (chart_.series.size() <= kMostInBackground) {
      for (const Series& other : chart_.series) {
        if (other.joined) canvas_.polyline(frame.places(other), {"#d2d2d2", 0.7});
      }
    }
    if (chart_.full) frame.full(*chart_.full);
    for (const ChartMark& mark : chart_.y_marks) frame.level(mark.at, kMarkPen);
    for (size_t i = 0; i < chosen_.size(); ++i) {
      if (chosen_[i] != &own) frame.dotted_curve(*chosen_[i], beside_pen(i), 1.2);
    }
    draw_intervals(frame, own, kChosenPens[0].colour, 0.18);
    frame.dotted_curve(own, {kChosenPens[0].colour, 1.7}, 2.2);
  }

  // Of a chosen series, in the panels of the others.
  static Pen beside_pen(size_t index) { return {kColours[1], 1.1, kDashes.at(1 + index)}; }

  double draw_multiples() {
    constexpr double kGap = 15;
    const size_t count = chart_.series.size();
    const size_t columns = width_ < kFigureWidth || count <= 9 ? 3 : 4;
    const double left = left_ - 6;
    const double pitch = (width_ - 8 - left + kGap) / static_cast<double>(columns);
    const Point size{pitch - kGap, std::round(0.62 * (pitch - kGap))};
    double y = top_ - 8;
    for (size_t first = 0; first < count; first += columns) {
      const size_t end = std::min(first + columns, count);
      const auto x_of = [&](size_t i) { return left + static_cast<double>(i - first) * pitch; };
      double top = y;
      for (size_t i = first; i < end; ++i) {
        top =
            std::max(top, canvas_.paragraph({x_of(i), y}, pitch - 3, chart_.series[i].label,
                                            {.size = kSmall, .bold = chart_.series[i].is_chosen}));
      }
      for (size_t i = first; i < end; ++i) {
        draw_panel({canvas_, chart_.x, y_, {x_of(i), top + 4}, size}, chart_.series[i], i == first,
                   i + columns >= count);
      }
      y = top + 4 + size.y + (end + columns > count ? 18 : 9);
    }
    draw_axis_labels({(left + width_) / 2, (top_ + y) / 2}, y + 12);
    std::vector<LegendKey> keys;
    keys.reserve(chosen_.size() + chart_.y_marks.size());
    for (size_t i = 0; i < chosen_.size(); ++i) keys.push_back({chosen_[i]->label, beside_pen(i)});
    for (const ChartMark& mark : chart_.y_marks) keys.push_back({mark.label, kMarkPen});
    return keys.empty() && !chart_.full ? y + 16 : draw_legend(std::move(keys), y + 28);
  }

  const Chart& chart_;
  Axis y_;
  double width_;
  double left_;
  Font font_;
  std::vector<const Series*> chosen_;
  double label_width_ = 0;
  Canvas canvas_;
  double top_ = 0;
};

}  // namespace

Figure draw_chart(const Chart& chart) { return ChartPainter(chart).paint(); }

}  // namespace kvstress
