#include "reports/plots/canvas.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/text.h"
#include "reports/escape.h"

namespace kvstress {
namespace {

std::string point_list(std::span<const Point> points) {
  std::string list;
  for (const Point& point : points) {
    list += fmt::format("{}{:.1f},{:.1f}", list.empty() ? "" : " ", point.x, point.y);
  }
  return list;
}

// In the order of Marker. They are hollow and differ in reach, so that all show where several fall
// on one point, as they do at 0 and 100%.
constexpr std::array kMarkerPaths = {"m-3,0a3,3 0 1,0 6,0a3,3 0 1,0 -6,0",
                                     "m-3.8,-3.8h7.6v7.6h-7.6z",
                                     "m0,-5l4.5,8h-9z",
                                     "m0,-5.2l5.2,5.2l-5.2,5.2l-5.2,-5.2z",
                                     "m-4,-4l8,8m0,-8l-8,8",
                                     "m0,5l4.5,-8h-9z",
                                     "m-5,0h10m-5,-5v10"};

constexpr std::string_view kQuietColour = "#555555";

}  // namespace

// Classes of Helvetica's widths, in ems, with room for the wider DejaVu Sans that may stand in.
double text_width(std::string_view text, const Font& font) {
  const std::string shown = printable(text);
  if (font.monospace) return display_width(shown) * font.character_width();
  double ems = 0;
  for (std::string_view rest = shown; !rest.empty();) {
    const std::string_view one = rest.substr(0, decode_utf8(rest).bytes);
    rest.remove_prefix(one.size());
    const auto is_among = [&](std::string_view class_of) { return class_of.find(one) != one.npos; };
    ems += one.size() > 1             ? 0.6 * display_width(one)
           : is_among("ijl.,:;'|! /") ? 0.31
           : is_among("ftrI()[]-\"`") ? 0.38
           : is_among("mwMW%@")       ? 0.95
           : is_among("=+<>#&~^")     ? 0.8
           : is_ascii_upper(one[0])   ? 0.72
                                      : 0.6;
  }
  return ems * font.size * (font.bold ? 1.1 : 1);
}

void Canvas::line(Point from, Point to, const Pen& pen) { polyline(std::array{from, to}, pen); }

void Canvas::polyline(std::span<const Point> points, const Pen& pen) {
  elements_ += fmt::format(
      R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="{}" stroke-dasharray="{}"/>)"
      "\n",
      point_list(points), pen.colour, pen.width, pen.dashes);
}

void Canvas::area(std::span<const Point> corners, std::string_view colour, double opacity) {
  elements_ += fmt::format("<polygon points=\"{}\" fill=\"{}\" fill-opacity=\"{}\"/>\n",
                           point_list(corners), colour, opacity);
}

void Canvas::box(Point corner, Point size, std::string_view colour, double opacity) {
  const Point far{corner.x + size.x, corner.y + size.y};
  area(std::array{corner, Point{far.x, corner.y}, far, Point{corner.x, far.y}}, colour, opacity);
}

void Canvas::marker(Point centre, Marker shape, std::string_view colour) {
  elements_ += fmt::format(
      "<path d=\"M{:.1f},{:.1f}{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"1.5\"/>\n", centre.x,
      centre.y, kMarkerPaths.at(static_cast<size_t>(shape)), colour);
}

void Canvas::dot(Point centre, double radius, std::string_view colour) {
  elements_ += fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"{}\" fill=\"{}\"/>\n", centre.x,
                           centre.y, radius, colour);
}

void Canvas::text(Point baseline, std::string_view words, const Font& font) {
  elements_ += fmt::format(
      R"x(<text transform="translate({:.1f},{:.1f}){}" font-size="{}" text-anchor="{}" fill="{}"{}{}>)x"
      "{}</text>\n",
      baseline.x, baseline.y, font.upright ? " rotate(-90)" : "", font.size, font.anchor,
      font.colour, font.bold ? " font-weight=\"bold\"" : "",
      font.monospace ? R"( font-family="DejaVu Sans Mono, Menlo, Courier New, monospace")" : "",
      escape_xml(words));
}

double Canvas::paragraph(Point top_left, double width, std::string_view words, const Font& font) {
  double y = top_left.y;
  const std::string shown = printable(words);
  const auto fits = [&](const std::string& line) { return text_width(line, font) <= width; };
  std::vector<std::string> lines = {shown};
  for (auto characters = static_cast<int>(1.1 * width / font.character_width());
       characters > 1 && !std::ranges::all_of(lines, fits); characters -= 1 + characters / 20) {
    lines = wrap_text(shown, characters);
  }
  if (shown.empty()) lines = wrap_text(shown, 1);
  for (const std::string& piece : lines) {
    text({top_left.x, y + font.size}, piece, font);
    y += 1.3 * font.size;
  }
  return y;
}

Figure Canvas::finish(std::string title, Point size) {
  return {std::move(title), size.x, size.y, std::move(elements_)};
}

std::string svg_element(std::span<const Figure> figures, size_t columns) {
  std::string body;
  Point size;
  Point next;
  for (size_t i = 0; i < figures.size(); ++i) {
    if (i % columns == 0) next = {0, size.y};
    body += fmt::format("<g transform=\"translate({:.0f},{:.0f})\"><title>{}</title>\n{}</g>\n",
                        next.x, next.y, escape_xml(figures[i].title), figures[i].elements);
    next.x += figures[i].width;
    size = {std::max(size.x, next.x), std::max(size.y, next.y + figures[i].height)};
  }
  return fmt::format(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" )"
                     R"(viewBox="0 0 {0:.0f} {1:.0f}" font-family="Helvetica, Arial, sans-serif">)"
                     "\n<rect width=\"100%\" height=\"100%\" fill=\"#ffffff\"/>\n{2}</svg>\n",
                     size.x, size.y, body);
}

double Caption::draw_head(Canvas& canvas, double width) const {
  const double room = width - 2 * kFigureMargin;
  const bool is_narrow = width < 0.75 * kFigureWidth;
  const double y = canvas.paragraph({kFigureMargin, is_narrow ? 4.0 : 10.0}, room, title,
                                    {.size = is_narrow ? 10.0 : 13.0, .bold = true});
  return canvas.paragraph({kFigureMargin, y}, room, subtitle,
                          {.size = is_narrow ? 9 : 10.5, .colour = kQuietColour});
}

double Caption::draw_notes(Canvas& canvas, double top, double width) const {
  for (const std::string& note : notes) {
    top = canvas.paragraph({kFigureMargin, top}, width - 2 * kFigureMargin, note,
                           {.size = 9.5, .colour = kQuietColour});
  }
  return top;
}

}  // namespace kvstress
