// A picture in SVG, drawn from the top down. It uses only what paper tools keep: no CSS or scripts.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

struct Point {
  double x = 0;
  double y = 0;
};

struct Pen {
  std::string_view colour = "#222222";
  double width = 1;
  std::string_view dashes = "none";
};

enum class Marker { kCircle, kSquare, kTriangle, kDiamond, kCross, kWedge, kPlus };

struct Font {
  double size = 11;
  std::string_view anchor = "start";  // Or "middle" or "end".
  std::string_view colour = "#222222";
  bool bold = false;
  bool upright = false;  // Reads from the bottom up.
  bool monospace = false;

  // On average.
  double character_width() const { return size * (monospace ? 0.602 : bold ? 0.56 : 0.5); }
};

// Generous, since the viewer chooses the typeface.
double text_width(std::string_view text, const Font& font);

struct Figure {
  std::string title;
  double width = 0;
  double height = 0;
  std::string elements;
};

class Canvas {
 public:
  void line(Point from, Point to, const Pen& pen);
  void polyline(std::span<const Point> points, const Pen& pen);
  void area(std::span<const Point> corners, std::string_view colour, double opacity);
  void box(Point corner, Point size, std::string_view colour, double opacity = 1);
  void marker(Point centre, Marker shape, std::string_view colour);
  void dot(Point centre, double radius, std::string_view colour);
  void text(Point baseline, std::string_view words, const Font& font);
  // Wraps the words to `width`, and returns the y below them.
  double paragraph(Point top_left, double width, std::string_view words, const Font& font);

  Figure finish(std::string title, Point size);

 private:
  std::string elements_;
};

// A whole <svg> element, with the figures in rows of `columns`.
std::string svg_element(std::span<const Figure> figures, size_t columns);

constexpr double kFigureWidth = 460;
constexpr double kFigureMargin = 12;

// The words around a plot, so that it can be lifted into a paper by itself.
struct Caption {
  std::string title;
  std::string subtitle;
  std::vector<std::string> notes;

  // Each returns the y below what it drew.
  double draw_head(Canvas& canvas, double width) const;
  double draw_notes(Canvas& canvas, double top, double width) const;
};

}  // namespace kvstress
