// The line charts: a score against the budget, the memory, the length, or the position.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/lists.h"
#include "common/text.h"
#include "reports/memory.h"
#include "reports/plots/chart.h"
#include "reports/plots/plots.h"
#include "reports/views.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

// Gathers points into series, and what the caption must say about their cells.
class ChartBuilder {
 public:
  ChartBuilder(const PlotSource& source, const View& view)
      : source_(source), view_(view), own_(own_policies(source.report)) {
    chart.metric = *view.metric;
  }

  void add(const std::string& label, size_t style, const Cell& cell, const CellMetric& metric,
           double x) {
    if (chart.series.empty() || chart.series.back().label != label) {
      chart.series.push_back(
          {.label = label, .style = style, .is_chosen = holds(own_, cell.key.policy)});
    }
    chart.series.back().points.push_back({x, metric.score});
    note(cell, metric);
  }

  // A series per policy.
  void add(const Cell& cell, double x) {
    const auto style = std::find(source_.policies.begin(), source_.policies.end(), cell.key.policy);
    add(cell.key.shown_policy(), style - source_.policies.begin(), cell, *view_.score(cell), x);
  }

  // Those of the cells so far, each as a level across the chart.
  std::vector<const Cell*> add_references() {
    std::vector<const Cell*> references;
    for (const Cell* cell : cells_) {
      if (const Cell* full = view_.reference_of(*cell)) add_new(references, full);
    }
    for (const Cell* full : references) {
      if (view_.score(*full) == nullptr) continue;
      const CellMetric& metric = *view_.score(*full);
      if (full->key.is_full()) {
        chart.full = metric.score;
        chart.full_label = full->key.shown_policy();
      } else {
        chart.y_marks.push_back({metric.score.value, full->key.shown_policy()});
      }
      note(*full, metric);
    }
    return references;
  }

  Figure draw(std::optional<Regime> regime) {
    sort_points(chart.series);
    Caption& caption = chart.caption;
    caption.title = with_regime(show_task(*view_.task, view_.length), regime);
    caption.subtitle = fmt::format("{}; {}; 95% intervals", source_.label, show_counts(counts_));
    caption.notes = warning_notes(source_.report, cells_);
    return draw_chart(chart);
  }

  Chart chart;

 private:
  void note(const Cell& cell, const CellMetric& metric) {
    counts_.push_back(metric.n);
    if (cells_.empty() || cells_.back() != &cell) cells_.push_back(&cell);
  }

  const PlotSource& source_;
  const View& view_;
  std::vector<std::string> own_;
  std::vector<const Cell*> cells_;
  std::vector<int> counts_;
};

// The compressed cells that have the view's metric. Those with no regime are under none.
std::map<std::optional<Regime>, std::vector<const Cell*>> by_regime(const View& view) {
  std::map<std::optional<Regime>, std::vector<const Cell*>> groups;
  for (const Cell* cell : view.cells) {
    if (!cell->is_reference() && view.score(*cell) != nullptr) {
      groups[cell->key.regime].push_back(cell);
    }
  }
  return groups;
}

std::optional<Figure> budget_chart(ChartBuilder builder, std::span<const Cell* const> cells,
                                   Budget::Unit unit, MethodKind kind) {
  // In the order of the units.
  constexpr std::array kFactors = {100.0, 1.0, 0x1p-20};
  const std::array axes = {
      kind == MethodKind::kSelects   ? "budget (% of the entries read; all are held)"
      : kind == MethodKind::kEncodes ? "budget (% of the bytes of the parts encoded)"
                                     : "budget (% of the entries kept)",
      kind == MethodKind::kSelects ? "budget (entries read per query; all are held)"
                                   : "budget (entries per KV head)",
      "budget (MiB)"};
  const auto index = static_cast<size_t>(unit);
  for (const Cell* cell : cells) {
    if (!cell->key.budget) continue;
    const Budget budget(*cell->key.budget);
    // Only bytes mean the same for every kind of method.
    const MethodKind own = unit == Budget::Unit::kBytes ? MethodKind::kEvicts : cell->method_kind();
    if (budget.unit() == unit && own == kind)
      builder.add(*cell, kFactors.at(index) * budget.amount());
  }
  if (builder.chart.series.empty()) return std::nullopt;
  builder.add_references();
  const std::vector<Series>& series = builder.chart.series;
  builder.chart.x = unit == Budget::Unit::kShare
                        ? linear_axis(axes[0], x_values(series, {0, 100}))
                        : logarithmic_axis(axes.at(index), x_values(series), 2);
  return builder.draw(cells[0]->key.regime);
}

std::optional<Figure> memory_chart(const PlotSource& source, const View& view,
                                   const std::vector<const Cell*>& cells,
                                   std::optional<Regime> regime) {
  const MemoryMeasure measure = measures_of(cells)[0];
  std::vector<std::pair<const Cell*, ShownMemory>> points;
  for (const Cell* cell : cells) {
    if (const auto memory = memory_of(view, *cell, measure)) points.emplace_back(cell, *memory);
  }
  if (points.empty()) return std::nullopt;
  const bool relative =
      std::ranges::all_of(points, [](const auto& point) { return point.second.ratio.has_value(); });
  ChartBuilder builder(source, view);
  for (const auto& [cell, memory] : points) {
    builder.add(*cell, relative ? *memory.ratio : memory.bytes / 0x1p20);
  }
  const std::vector<const Cell*> references = builder.add_references();
  builder.chart.intervals = IntervalStyle::kBars;
  std::string label = to_string(measure) + " memory with policy state, ";
  if (!relative) {
    label += "in MiB";
  } else if (references.size() > 1) {
    label += "as a multiple of its own full's";
  } else {
    const std::string types = reference_types(references);
    label += "as a multiple of full's" + (types.empty() ? "" : " (" + types + ")");
  }
  builder.chart.x = linear_axis(label, x_values(builder.chart.series, {0, relative ? 1.0 : 0.0}));
  return builder.draw(regime);
}

// `lengths` are views of one task and metric. Cells with no regime are drawn in each.
Figure length_chart(const PlotSource& source, std::span<const View> lengths,
                    std::optional<Regime> regime) {
  std::vector<const Cell*> cells;
  for (const View& view : lengths) {
    std::copy_if(
        view.cells.begin(), view.cells.end(), std::back_inserter(cells), [&](const Cell* cell) {
          return view.score(*cell) != nullptr && (!cell->key.regime || cell->key.regime == regime);
        });
  }
  std::stable_sort(cells.begin(), cells.end(), [](const Cell* a, const Cell* b) {
    return is_shown_before(method_of(a->key), method_of(b->key));
  });
  View whole = lengths[0];
  whole.length.reset();
  ChartBuilder builder(source, whole);
  // A method's place in the whole run picks its style, which is so the same in every panel.
  std::vector<std::string> labels = {std::string(kFullPolicy)};
  const auto label_of = [](const CellKey& key) {
    return show_method(key) + (key.budget && !key.regime ? ", no regime" : "");
  };
  for (const Cell& cell : source.report.cells) add_new(labels, label_of(cell.key));
  for (const Cell* cell : cells) {
    const std::string label = label_of(cell->key);
    builder.add(label, std::find(labels.begin(), labels.end(), label) - labels.begin(), *cell,
                *whole.score(*cell), cell->key.length.value_or(0));
  }
  builder.chart.x = logarithmic_axis("length in tokens", x_values(builder.chart.series), 2);
  return builder.draw(regime);
}

// The middle of the positions that `perplexity@64-127` covers, if it is a slice of this kind.
std::optional<double> middle_position(std::string_view name, const View& view) {
  const std::string& metric = view.metric->name;
  if (!name.starts_with(metric + "@")) return std::nullopt;
  const std::vector<std::string> ends = split(name.substr(metric.size() + 1), '-');
  if (ends.size() != 2 || !parse_integer(ends[0]) || !parse_integer(ends[1])) return std::nullopt;
  double last = *parse_real(ends[1]);
  if (view.length) last = std::min(last, *view.length - 1.0);
  return (*parse_real(ends[0]) + last) / 2;
}

}  // namespace

std::vector<Figure> plot_budgets(const PlotSource& source) {
  std::vector<Figure> figures;
  for (const View& view : views_of(source.report, source.options)) {
    for (const auto& [regime, cells] : by_regime(view)) {
      using enum Budget::Unit;
      using enum MethodKind;
      for (const MethodKind kind : {kEvicts, kSelects, kEncodes}) {
        for (const Budget::Unit unit : {kShare, kEntries, kBytes}) {
          if (auto figure = budget_chart({source, view}, cells, unit, kind))
            figures.push_back(*figure);
        }
      }
    }
  }
  return figures;
}

std::vector<Figure> plot_memory(const PlotSource& source) {
  std::vector<Figure> figures;
  for (const View& view : views_of(source.report, source.options)) {
    auto groups = by_regime(view);
    // A cell with no regime, such as a quantised `full`, is the rival of those in every regime.
    std::vector<const Cell*> rivals;
    if (groups.size() > 1 && groups.contains(std::nullopt)) {
      rivals = groups.extract(std::nullopt).mapped();
    }
    for (auto& [regime, cells] : groups) {
      cells.insert(cells.end(), rivals.begin(), rivals.end());
      if (auto figure = memory_chart(source, view, cells, regime)) figures.push_back(*figure);
    }
  }
  return figures;
}

std::vector<Figure> plot_lengths(const PlotSource& source) {
  // A metric belongs to one task.
  const auto subjects = group_by(views_of(source.report, source.options),
                                 [](const View& view) { return view.metric; });
  std::vector<Figure> figures;
  for (const std::vector<View>& lengths : subjects) {
    if (lengths.size() < 2) continue;
    std::set<std::optional<Regime>> regimes;
    for (const View& view : lengths) {
      for (const Cell* cell : view.cells) regimes.insert(cell->key.regime);
    }
    if (regimes.size() > 1) regimes.erase(std::nullopt);
    for (const auto regime : regimes) figures.push_back(length_chart(source, lengths, regime));
  }
  return figures;
}

std::vector<Figure> plot_positions(const PlotSource& source) {
  std::vector<Figure> figures;
  for (const View& view : views_of(source.report, source.options)) {
    ChartBuilder builder(source, view);
    std::optional<Regime> regime;
    for (size_t i = 0; i < view.cells.size(); ++i) {
      const Cell& cell = *view.cells[i];
      if (cell.key.regime) regime = cell.key.regime;
      for (const CellMetric& slice : cell.metrics) {
        const std::optional<double> x = middle_position(slice.name, view);
        if (x) builder.add(show_method(cell.key), i, cell, slice, *x);
      }
    }
    if (builder.chart.series.empty()) continue;
    builder.chart.x =
        logarithmic_axis("position in the sequence", x_values(builder.chart.series), 2);
    figures.push_back(builder.draw(regime));
  }
  return figures;
}

}  // namespace kvstress
