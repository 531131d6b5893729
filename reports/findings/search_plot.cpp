// A search's drops along its ladder, against the limit.
#include <fmt/core.h>

#include "reports/findings/search_page.h"
#include "reports/plots/chart.h"

namespace kvstress {
namespace {

constexpr size_t kMostTicks = 8;
// So that a confirmation's bar does not hide that of the screening.
constexpr double kFreshOffset = 0.25;

// Rungs are evenly spaced, whatever their unit, with the harshest on the right.
Axis ladder_axis(const ShownSearch& search) {
  const size_t rungs = search.rungs.size();
  Axis axis{search.over_length ? "length in tokens" : "budget", -0.5,
            static_cast<double>(rungs) - 0.5};
  const size_t stride = (rungs + kMostTicks - 1) / kMostTicks;
  for (size_t rung = search.safe_up_to.value_or(0) % stride; rung < rungs; rung += stride) {
    const CellKey& cell = search.rungs[rung].cell;
    axis.ticks.push_back({static_cast<double>(rung),
                          search.over_length ? std::to_string(*cell.length) : *cell.budget});
  }
  return axis;
}

}  // namespace

Figure draw_search_plot(const ShownSearch& search, const std::string& model) {
  const double unit = search.metric.is_bounded() ? 100 : 1;
  const auto point = [&](double x, const Interval& drop) {
    return ChartPoint{x, {unit * drop.value, unit * drop.low, unit * drop.high}};
  };
  Series cleared{.label = "cleared", .style = 0, .joined = false};
  Series others{.label = "not cleared", .style = 1, .joined = false};
  Series fresh{.label = "on fresh samples", .style = 2, .joined = false};
  for (size_t index = 0; index < search.rungs.size(); ++index) {
    const ShownRung& rung = search.rungs[index];
    const auto x = static_cast<double>(index);
    Series& series = rung.screening == "cleared" ? cleared : others;
    if (rung.drop) series.points.push_back(point(x, *rung.drop));
    if (rung.confirmation && rung.confirmation->drop) {
      fresh.points.push_back(point(x + kFreshOffset, *rung.confirmation->drop));
    }
  }
  Chart chart{
      .caption = Caption{search.verdict(),
                         fmt::format("{}; {}", search.subject(), model),
                         {"Bars are 95% intervals, and are wide where few samples were spent."}},
      .x = ladder_axis(search),
      .metric = search.metric,
      .series = {cleared, others, fresh},
      .intervals = IntervalStyle::kBars,
      .y_marks = {{unit * search.max_drop, "limit"}}};
  std::erase_if(chart.series, [](const Series& series) { return series.points.empty(); });
  std::vector<double> values = y_values(chart.series);
  values.insert(values.end(), {0, unit * search.max_drop});
  chart.y = linear_axis(fmt::format("{} in {}{}", search.metric.higher_is_better ? "drop" : "rise",
                                    search.metric.name, unit == 1 ? "" : " (points)"),
                        values);
  if (search.safe_up_to) {
    chart.x_marks = {{static_cast<double>(*search.safe_up_to) + 0.5, "safe to here"}};
  }
  return draw_chart(chart);
}

}  // namespace kvstress
