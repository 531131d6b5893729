// The main metric by the needle's depth and the prompt's length: one map a probe and method.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "records/task_traits.h"
#include "reports/plots/grid.h"
#include "reports/plots/plots.h"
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
      key.task + ": " + show_method(key) + (key.regime ? ", " + to_string(*key.regime) : ""),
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
    HeatMap& map = maps[{traits.at_any_depth, std::nullopt, cell.key.policy, cell.key.budget,
                         cell.key.regime}];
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

}  // namespace kvstress
