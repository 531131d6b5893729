// The figure that a paper prints: a suite's average against measured memory, one column wide.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/lists.h"
#include "reports/memory.h"
#include "reports/plots/chart.h"
#include "reports/plots/plots.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

Interval scaled_score(const MethodScore& score, double factor) {
  const Interval range = score.interval.value_or(Interval{score.value, score.value, score.value});
  return {factor * score.value, factor * range.low, factor * range.high};
}

Axis paper_memory_axis(const std::string& label, const std::vector<double>& values) {
  constexpr double kWidestLinear = 8;
  const auto [least, most] = std::ranges::minmax(values);
  if (least > 0 && most > kWidestLinear * least) {
    Axis axis = logarithmic_axis(label, values, 2);
    for (Tick& tick : axis.ticks) {
      if (tick.at < 1) tick.label = fmt::format("1/{:.0f}", 1 / tick.at);
    }
    return axis;
  }
  return linear_axis(label, most > 1.2 * least ? values : std::vector{0.0, most});
}

}  // namespace

std::vector<PaperPlot> paper_plots(const Report& report, const Conclusions& conclusions) {
  std::vector<PaperPlot> plots;
  for (const NamedBoard& named : leading_boards(report, conclusions)) {
    std::set<std::optional<Regime>> regimes;
    for (const MethodScore& score : named.board->methods) regimes.insert(score.method.regime);
    if (regimes.size() > 1) regimes.erase(std::nullopt);
    for (const std::optional<Regime> regime : regimes) {
      PaperPlot plot{named, regime, measure_of(regime)};
      for (const MethodScore& score : named.board->methods) {
        if ((!score.method.regime || score.method.regime == regime) &&
            (score.is_reference() || memory_of(score, plot.measure))) {
          plot.points.push_back(&score);
        }
      }
      if (!std::ranges::all_of(plot.points, &MethodScore::is_reference))
        plots.push_back(std::move(plot));
    }
  }
  return plots;
}

Figure draw_paper_plot(const PaperPlot& plot, const Report& report, const std::string& run_label) {
  const Scoreboard& board = *plot.of.board;
  Chart chart{.metric = *report.task(board.tasks[0].name).find_metric(board.metric),
              .intervals = IntervalStyle::kBars,
              .size = kColumnChart};
  const double factor = chart.metric.is_bounded() ? 100 : 1;
  const bool is_relative = std::ranges::all_of(plot.points, [&](const MethodScore* score) {
    return score->is_reference() || memory_of(*score, plot.measure)->ratio;
  });
  const std::vector<std::string> own = own_policies(report);
  std::vector<double> levels;
  for (const auto& line :
       group_by(plot.points, [](const MethodScore* score) { return score->method.policy; })) {
    const CellKey& key = line[0]->method;
    if (line[0]->is_reference()) {
      const Interval score = scaled_score(*line[0], factor);
      levels.insert(levels.end(), {score.low, score.high});
      if (key.is_full()) {
        chart.full = score;
        chart.full_label = key.shown_policy();
      } else {
        chart.y_marks.push_back({score.value, key.shown_policy()});
      }
      continue;
    }
    chart.series.push_back(
        {.label = key.shown_policy() + (is_upper_bound(key.policy) ? " (bound)" : ""),
         .style = chart.series.size(),
         .is_chosen = holds(own, key.policy)});
    for (const MethodScore* score : line) {
      const ShownMemory& memory = *memory_of(*score, plot.measure);
      chart.series.back().points.push_back(
          {is_relative ? *memory.ratio : memory.bytes / 0x1p20, scaled_score(*score, factor)});
    }
  }
  sort_points(chart.series);
  std::vector<const Cell*> cells = cells_on(report, board);
  std::erase_if(
      cells, [&](const Cell* cell) { return cell->key.regime && cell->key.regime != plot.regime; });

  const std::string types = reference_types(cells);
  const std::string unit = !is_relative             ? "MiB"
                           : !chart.y_marks.empty() ? "share of its own full"
                           : types.empty()          ? "share of full"
                                                    : "share of full in " + types;
  chart.x = paper_memory_axis(fmt::format("measured {} memory ({})", to_string(plot.measure), unit),
                              x_values(chart.series));
  if (chart.metric.is_bounded()) {
    chart.y = linear_axis(plot.of.suite == nullptr  ? show_metric(chart.metric)
                          : plot.of.suite->is_whole ? "average score (%)"
                                                    : "mean score (%)",
                          y_values(chart.series, levels));
  }
  const bool has_intervals = plot.points[0]->interval.has_value();
  chart.caption = {plot.of.suite != nullptr ? capitalised(plot.of.name) : plot.of.name,
                   fmt::format("{}; {}{}{}", with_regime(run_label, plot.regime),
                               show_counts(cells), plot.of.suite != nullptr ? " a task" : "",
                               has_intervals ? "; 95% intervals" : "")};
  // The table has every warning. Here stand those without which a point would mislead.
  std::vector<Cell> flagged = list_of(cells, [](const Cell* cell) { return *cell; });
  for (Cell& cell : flagged) {
    std::erase_if(cell.warnings, [](const CellWarning& warning) {
      using enum WarningCode;
      return !holds(
          std::vector{kNothingEvicted, kNothingQuantised, kDeclaredMemory, kNoFull, kFullAtChance},
          warning.code);
    });
  }
  chart.caption.notes =
      warning_notes(report, list_of(flagged, [](const Cell& cell) { return &cell; }));
  if (plot.of.suite != nullptr && chart.metric.is_anytime) {
    chart.caption.notes.emplace_back(
        "Warning: cells stopped once they were decided, at unequal samples, which biases this "
        "average and leaves it no interval");
  }
  return draw_chart(chart);
}

std::vector<Figure> plot_paper(const PlotSource& source) {
  return list_of(paper_plots(source.report, source.conclusions), [&](const PaperPlot& plot) {
    return draw_paper_plot(plot, source.report, source.label);
  });
}

}  // namespace kvstress
