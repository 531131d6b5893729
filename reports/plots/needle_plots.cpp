// The plots of a probe. A heat map for each method has the main metric by the needle's depth and
// the prompt's length. A bar for each compressed cell has its samples by what became of the needle.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "records/run.h"
#include "reports/escape.h"
#include "reports/plots/canvas.h"
#include "reports/plots/chart.h"
#include "reports/plots/plots.h"
#include "reports/views.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

using DepthRange = std::pair<double, double>;

struct HeatMap {
  const MetricDescription* metric = nullptr;
  std::map<std::pair<DepthRange, int>, DepthScore> boxes;
  std::vector<const Cell*> cells;
};

void draw_box(Canvas& canvas, Point corner, Point size, const DepthScore& box) {
  constexpr MetricKind kKind = MetricKind::kBoundedMean;
  canvas.box(corner, {size.x - 2, size.y - 2}, colour_at(box.score.value));
  Font font{.size = 12.5, .anchor = "middle", .bold = true};
  font.colour = ink_at(box.score.value);
  const double x = corner.x + size.x / 2 - 1;
  canvas.text({x, corner.y + 16}, show_number(box.score.value, kKind), font);
  font = {.size = 9, .anchor = "middle", .colour = font.colour};
  canvas.text({x, corner.y + 28}, show_interval(box.score, kKind), font);
  canvas.text({x, corner.y + 39}, fmt::format("n = {}", box.n), font);
}

std::string depth_label(const DepthRange& range) {
  if (range.first == range.second) return fmt::format("{:g}%", 100 * range.first);
  return fmt::format("{:g}-{:g}%", 100 * range.first, 100 * range.second);
}

Figure draw_heat_map(const CellKey& key, const HeatMap& map, const PlotSource& source) {
  std::set<DepthRange> depths;
  std::set<int> lengths;
  for (const auto& [place, box] : map.boxes) {
    depths.insert(place.first);
    lengths.insert(place.second);
  }
  constexpr double kLeft = 76;
  const double room = kFigureWidth - kLeft - 20;
  const Point size{std::max(room / lengths.size(), 64.0), 46};
  const double width = kLeft + size.x * lengths.size() + 20;
  const Caption caption{
      key.shown_task() + ": " + show_cell(key),
      fmt::format("{}; {} with 95% intervals", source.label, show_metric(*map.metric)),
      warning_notes(source.report, map.cells)};

  Canvas canvas;
  const double top = caption.draw_head(canvas, width) + 8;
  const double bottom = top + size.y * depths.size();
  Point corner{kLeft, top};
  for (const DepthRange& depth : depths) {
    canvas.text({kLeft - 7, corner.y + size.y / 2 + 3}, depth_label(depth), {.anchor = "end"});
    corner.x = kLeft;
    for (const int length : lengths) {
      const auto box = map.boxes.find({depth, length});
      if (box != map.boxes.end()) draw_box(canvas, corner, size, box->second);
      if (corner.y == top) {
        canvas.text({corner.x + size.x / 2, bottom + 13}, std::to_string(length),
                    {.anchor = "middle"});
      }
      corner.x += size.x;
    }
    corner.y += size.y;
  }
  canvas.text({(kLeft + corner.x) / 2, bottom + 29}, "length (tokens)", {.anchor = "middle"});
  canvas.text({18, (top + bottom) / 2}, depths.size() > 2 ? "depth of the needle" : "depth",
              {.anchor = "middle", .upright = true});
  const double end = caption.draw_notes(canvas, bottom + 38, width);
  return canvas.finish(caption.title, {width, end + kFigureMargin});
}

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
    left = std::max(left, 18 + text_width(show_method(cell->key), {}));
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

std::vector<Figure> plot_depths(const PlotSource& source) {
  const auto in_order = [](const CellKey& a, const CellKey& b) {
    return a.task != b.task ? a.task < b.task : is_shown_before(a, b);
  };
  std::map<CellKey, HeatMap, decltype(in_order)> maps(in_order);
  for (const Cell& cell : source.report.cells) {
    const MetricDescription& metric = source.report.task(cell.key.task).metrics[0];
    const CellMetric* main = cell.find_metric(metric.name);
    if (!cell.key.length || main == nullptr || !metric.is_bounded()) continue;
    const TaskTraits traits(cell.key.task);
    const std::optional<double>& depth = traits.depth;
    // A task's label is of one depth, and the map has several.
    const KeyLabels labels{cell.key.labels.policy, depth ? "" : cell.key.labels.task};
    HeatMap& map = maps[{traits.at_any_depth, std::nullopt, cell.key.policy, cell.key.budget,
                         cell.key.regime, labels}];
    map.metric = &metric;
    map.cells.push_back(&cell);
    const std::vector<DepthScore> scores =
        depth ? std::vector<DepthScore>{{*depth, *depth, main->n, main->score}} : cell.by_depth;
    for (const DepthScore& score : scores) {
      map.boxes.insert({{{score.from, score.to}, *cell.key.length}, score});
    }
  }
  std::vector<Figure> figures;
  for (const auto& [key, map] : maps) {
    if (map.boxes.size() > 1) figures.push_back(draw_heat_map(key, map, source));
  }
  return figures;
}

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
