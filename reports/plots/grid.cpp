// The heat map.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "reports/escape.h"
#include "reports/plots/chart.h"

namespace kvstress {
namespace {

constexpr std::string_view kGrey = "#c9c9c9";
constexpr Pen kOutlinePen{.colour = "#e6320f", .width = 2};
constexpr Font kNameFont{.size = 10};
constexpr Font kBoxFont{.size = 9, .anchor = "middle"};

double width_of(std::string_view text, const Font& font) {
  return display_width(printable(text)) * font.character_width();
}

double widest(const std::vector<std::string>& names) {
  double width = 0;
  for (const std::string& name : names) width = std::max(width, width_of(name, kNameFont));
  return width;
}

// Every how many boxes of this size there is room for a name: 1, 2 or 5 times a power of ten.
size_t name_step(double needed, double box) {
  for (size_t power = 1;; power *= 10) {
    for (const size_t factor : {1, 2, 5}) {
      if (factor * power * box >= needed) return factor * power;
    }
  }
}

class GridPainter {
 public:
  explicit GridPainter(const ColourGrid& grid)
      : grid_(grid), left_(34 + widest(grid.rows.names) + 6) {
    const double columns = std::max<size_t>(grid.columns.names.size(), 1);
    const double rows = std::max<size_t>(grid.rows.names.size(), 1);
    width_ = std::max(kFigureWidth, left_ + kLeastRoom + kRightMargin);
    box_ = {std::min((width_ - left_ - kRightMargin) / columns, 72.0),
            std::clamp(420 / rows, 5.0, 22.0)};
    size_ = {box_.x * columns, box_.y * rows};
  }

  Figure paint() {
    top_ = grid_.caption.draw_head(canvas_, width_) + 8;
    draw_colours();
    draw_marks();
    draw_names();
    const double end = grid_.caption.draw_notes(canvas_, draw_key(top_ + size_.y + 42), width_);
    return canvas_.finish(grid_.caption.title, {width_, end + kFigureMargin});
  }

 private:
  static constexpr double kRightMargin = 22;
  static constexpr double kLeastRoom = 300;

  Point corner_of(size_t row, size_t column) const {
    return {left_ + column * box_.x, top_ + row * box_.y};
  }

  std::string colour_of(const GridBox& box) const {
    return box.value ? colour_at(grid_.scale.share_at(*box.value)) : std::string(kGrey);
  }

  // Large boxes stand apart. Small ones overlap, since viewers show a seam where two only touch,
  // and neighbours of one colour are drawn as one.
  void draw_colours() {
    const double gap = std::min(box_.x, box_.y) >= 10 ? 1 : -0.4;
    for (size_t row = 0; row < grid_.boxes.size(); ++row) {
      const std::vector<GridBox>& boxes = grid_.boxes[row];
      for (size_t first = 0, end = 0; first < boxes.size(); first = end) {
        const std::string colour = colour_of(boxes[first]);
        end = first + 1;
        while (gap < 0 && end < boxes.size() && colour_of(boxes[end]) == colour) ++end;
        canvas_.box(corner_of(row, first), {(end - first) * box_.x - gap, box_.y - gap}, colour);
      }
    }
  }

  bool has_room_for_texts() const {
    const auto fits = [&](const GridBox& box) {
      return width_of(box.text, kBoxFont) * 1.1 + 3 <= box_.x;
    };
    return box_.y >= kBoxFont.size + 2 && std::ranges::all_of(grid_.boxes, [&](const auto& row) {
             return std::ranges::all_of(row, fits);
           });
  }

  void draw_marks() {
    const bool with_texts = has_room_for_texts();
    for (size_t row = 0; row < grid_.boxes.size(); ++row) {
      for (size_t column = 0; column < grid_.boxes[row].size(); ++column) {
        const GridBox& box = grid_.boxes[row][column];
        const Point corner = corner_of(row, column);
        if (box.outlined) draw_outline(corner, {std::max(box_.x - 1, 1.0), box_.y - 1});
        if (!with_texts || box.text.empty()) continue;
        Font font = kBoxFont;
        if (box.value) font.colour = ink_at(grid_.scale.share_at(*box.value));
        canvas_.text({corner.x + box_.x / 2 - 0.5, corner.y + box_.y / 2 + 2.7}, box.text, font);
      }
    }
  }

  void draw_outline(Point corner, Point size) {
    const Point far{corner.x + size.x, corner.y + size.y};
    const Point second{far.x, corner.y};
    canvas_.polyline(std::array{corner, second, far, Point{corner.x, far.y}, corner, second},
                     kOutlinePen);
  }

  void draw_names() {
    Font font = kNameFont;
    font.anchor = "end";
    const std::vector<std::string>& rows = grid_.rows.names;
    for (size_t row = 0; row < rows.size(); row += name_step(font.size + 1, box_.y)) {
      canvas_.text({left_ - 5, corner_of(row, 0).y + box_.y / 2 + 3}, rows[row], font);
    }
    font.anchor = "middle";
    const double bottom = top_ + size_.y;
    const std::vector<std::string>& columns = grid_.columns.names;
    const size_t step = name_step(widest(columns) * 1.1 + 6, box_.x);
    for (size_t column = 0; column < columns.size(); column += step) {
      const double x = corner_of(0, column).x + box_.x / 2;
      if (step > 1) canvas_.line({x, bottom}, {x, bottom + 3}, {});
      canvas_.text({x, bottom + 13}, columns[column], font);
    }
    const double middle = left_ + std::max(size_.x, width_of(grid_.columns.label, {})) / 2;
    canvas_.text({middle, bottom + 28}, grid_.columns.label, {.anchor = "middle"});
    canvas_.text({20, top_ + size_.y / 2}, grid_.rows.label, {.anchor = "middle", .upright = true});
  }

  // Returns the y below it.
  double draw_key(double top) {
    constexpr int kSteps = 60;
    constexpr Point kBar{300, 10};
    const double left = (width_ - kBar.x) / 2;
    for (int step = 0; step < kSteps; ++step) {
      canvas_.box({left + step * kBar.x / kSteps, top}, {kBar.x / kSteps + 0.4, kBar.y},
                  colour_at(step / (kSteps - 1.0)));
    }
    for (const auto& [at, label] : grid_.scale.ticks) {
      const double x = left + grid_.scale.share_at(at) * kBar.x;
      canvas_.line({x, top + kBar.y}, {x, top + kBar.y + 3}, {});
      canvas_.text({x, top + kBar.y + 14}, label, {.size = 10, .anchor = "middle"});
    }
    canvas_.text({width_ / 2, top + kBar.y + 28}, grid_.scale.label, {.anchor = "middle"});

    double y = top + kBar.y + 38;
    const auto explain = [&](const std::string& meaning) {
      const double x = kFigureMargin + 20;
      y = canvas_.paragraph({x, y - 1}, width_ - x - kFigureMargin, meaning, kNameFont) + 5;
    };
    if (!grid_.outline_means.empty()) {
      draw_outline({kFigureMargin + 1, y + 1}, {12, 9});
      explain(grid_.outline_means);
    }
    if (!grid_.grey_means.empty()) {
      canvas_.box({kFigureMargin, y}, {14, 11}, kGrey);
      explain(grid_.grey_means);
    }
    return y;
  }

  const ColourGrid& grid_;
  Canvas canvas_;
  double left_;
  double top_ = 0;
  double width_ = 0;
  Point box_;
  Point size_;
};

}  // namespace

// Lightness rises evenly from dark blue to pale yellow, so the order survives greyscale and every
// common colour blindness.
std::string colour_at(double share) {
  constexpr std::array<std::array<double, 3>, 4> kStops = {
      {{16, 36, 84}, {52, 104, 140}, {140, 180, 160}, {252, 244, 190}}};
  const double place = std::clamp(share, 0.0, 1.0) * (kStops.size() - 1);
  const size_t stop = std::min(static_cast<size_t>(place), kStops.size() - 2);
  std::string colour = "#";
  for (size_t channel = 0; channel < 3; ++channel) {
    const double level = std::lerp(kStops[stop][channel], kStops[stop + 1][channel], place - stop);
    colour += fmt::format("{:02x}", std::lround(level));
  }
  return colour;
}

std::string_view ink_at(double share) { return share < 0.48 ? "#ffffff" : "#000000"; }

Figure draw_grid(const ColourGrid& grid) { return GridPainter(grid).paint(); }

std::vector<std::string> numbered(size_t count) {
  std::vector<std::string> names(count);
  for (size_t i = 0; i < count; ++i) names[i] = std::to_string(i);
  return names;
}

}  // namespace kvstress
