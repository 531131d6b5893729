// A bar for each compressed cell of a probe: its samples, by what became of the needle.
#include <fmt/core.h>

#include <algorithm>

#include "reports/escape.h"
#include "reports/needle_wording.h"
#include "reports/plots/caption.h"
#include "reports/plots/plots.h"
#include "reports/views.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

struct BarPaint {
  std::string_view fill;
  std::string_view ink;
};

// Those of kFailureKinds, and then of right answers. Neighbours differ in lightness too.
constexpr std::array<BarPaint, kFailureKinds.size() + 1> kPaints = {{{"#8c8c8c", "#ffffff"},
                                                                     {"#a52a14", "#ffffff"},
                                                                     {"#f2b36b", "#000000"},
                                                                     {"#20558a", "#ffffff"},
                                                                     {"#c9b8dd", "#000000"},
                                                                     {"#e4efe1", "#000000"}}};
constexpr double kRowHeight = 19;
constexpr double kBarWidth = 250;

void draw_bar(Canvas& canvas, Point corner, const Cell& cell) {
  const int samples = std::max({1, cell.n, cell.failures->total()});
  for (size_t kind = 0; kind < kPaints.size(); ++kind) {
    const int count = kind < kFailureKinds.size() ? (*cell.failures).*kFailureKinds[kind].count
                                                  : samples - cell.failures->total();
    if (count == 0) continue;
    const double width = kBarWidth * count / samples;
    canvas.box(corner, {width, kRowHeight - 3}, kPaints[kind].fill);
    const Font font{.size = 10, .anchor = "middle", .colour = kPaints[kind].ink};
    const std::string label = std::to_string(count);
    if (width > font.character_width() * static_cast<double>(label.size() + 1))
      canvas.text({corner.x + width / 2, corner.y + 12}, label, font);
    corner.x += width;
  }
}

double draw_key(Canvas& canvas, double top, bool has_unknown) {
  const Font font{.size = 10};
  double x = kFigureMargin;
  for (size_t kind = 0; kind < kPaints.size(); ++kind) {
    const bool is_failure = kind < kFailureKinds.size();
    if (is_failure && kFailureKinds[kind].count == &CellFailures::unknown && !has_unknown) continue;
    const std::string_view name = is_failure ? kFailureKinds[kind].name : "right";
    const double width = 14 + font.character_width() * static_cast<double>(name.size());
    if (x + width > kFigureWidth - kFigureMargin) {
      x = kFigureMargin;
      top += 15;
    }
    canvas.box({x, top}, {10, 10}, kPaints[kind].fill);
    canvas.text({x + 14, top + 9}, name, font);
    x += width + 14;
  }
  return top + 18;
}

Figure draw_bars(const PlotSource& source, const View& view, std::span<const Cell* const> cells) {
  Caption caption{show_task(*view.task, view.length) + ": what became of the needle",
                  fmt::format("{}; samples, by {}", source.label, view.metric->name),
                  {fmt::format("{} {}", kSurvivalRule, kFailureRule)}};
  for (std::string& note : warning_notes(source.report, cells))
    caption.notes.push_back(std::move(note));
  double left = kFigureWidth - kBarWidth - 66;
  bool has_unknown = false;
  for (const Cell* cell : cells) {
    left = std::max(left, 24 + Font{}.character_width() * display_width(show_method(cell->key)));
    has_unknown = has_unknown || cell->failures->unknown > 0;
  }
  const double width = left + kBarWidth + 66;

  Canvas canvas;
  double y = draw_key(canvas, caption.draw_head(canvas, width) + 8, has_unknown);
  const double right = width - kFigureMargin;
  for (size_t index = 0; index < cells.size(); ++index) {
    const Cell& cell = *cells[index];
    if (index == 0 || cell.key.regime != cells[index - 1]->key.regime) {
      canvas.text({kFigureMargin, y + 12},
                  cell.key.regime ? to_string(*cell.key.regime) : "no regime",
                  {.size = 10.5, .bold = true});
      if (index == 0) canvas.text({right, y + 12}, "survival", {.size = 10, .anchor = "end"});
      y += kRowHeight;
    }
    canvas.text({left - 6, y + 12}, show_method(cell.key), {.anchor = "end"});
    draw_bar(canvas, {left, y}, cell);
    canvas.text({right, y + 12}, show_share(cell.survival->mean) + "%", {.anchor = "end"});
    y += kRowHeight;
  }
  const double end = caption.draw_notes(canvas, y + 8, width);
  return canvas.finish(caption.title, {width, end + kFigureMargin});
}

}  // namespace

std::vector<Figure> plot_failures(const PlotSource& source) {
  std::vector<Figure> figures;
  // Failures are sorted by the main metric, whichever the other plots show.
  for (const View& view : views_of(source.report, {})) {
    std::vector<const Cell*> cells = view.cells;
    std::erase_if(cells, [](const Cell* cell) {
      return cell->is_reference() || !cell->survival || !cell->failures;
    });
    if (view.metric == view.task->metrics.data() && !cells.empty())
      figures.push_back(draw_bars(source, view, cells));
  }
  return figures;
}

}  // namespace kvstress
