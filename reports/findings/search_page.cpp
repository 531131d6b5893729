// A search's answers in words, its rungs as tables, and their drops against the limit as plots.
#include <fmt/core.h>

#include "common/text.h"
#include "records/findings/search.h"
#include "reports/findings/finding.h"
#include "reports/plots/chart.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

constexpr size_t kMostTicks = 8;
// So that a confirmation's bar does not hide that of the screening.
constexpr double kFreshOffset = 0.25;

// An answer, with the question that it is to.
struct ShownSearch : SearchAnswer {
  bool over_length = false;
  double max_drop = 0;

  // "2.5x", or "2048 tokens".
  std::string label(size_t rung) const {
    const CellKey& cell = rungs[rung].cell;
    return over_length ? fmt::format("{} tokens", *cell.length) : *cell.budget;
  }

  // "h2o, streaming, on uuid at 2048 tokens"
  std::string subject() const {
    const CellKey& cell = rungs[0].cell;
    return fmt::format(
        "{}{} on {}", over_length ? show_method(cell) : cell.shown_policy(),
        cell.regime ? ", " + to_string(*cell.regime) + "," : "",
        show_task({.name = cell.shown_task()}, over_length ? std::nullopt : cell.length));
  }

  // "Safe up to 2.5x on this task", or "Undecided".
  std::string verdict() const {
    if (!safe_up_to) return "Undecided";
    const std::string answer = label(*safe_rung());
    if (!over_length && kind != MethodKind::kEvicts) {
      const std::optional<double> share = Budget(answer).share();
      const std::string amount = share ? fmt::format("{:.3g}%", 100 * *share) : answer;
      if (kind == MethodKind::kSelects)
        return fmt::format("Safe down to {} read, with every entry held, on this task", amount);
      if (share) return fmt::format("Safe down to {} of what it encodes on this task", amount);
    }
    if (over_length || ascii_lower(answer).ends_with('x')) {
      return fmt::format("Safe up to {} on this task", answer);
    }
    // "Up to 20%" would be read as the budgets below it.
    const std::optional<double> share = Budget(answer).share();
    return share ? fmt::format("Safe up to {:.3g}x ({} kept) on this task", 1 / *share, answer)
                 : fmt::format("Safe down to {} on this task", answer);
  }
};

TableEntry drop_entry(const std::optional<Interval>& drop, MetricKind kind) {
  if (!drop) return {};
  return {show_number(drop->value, kind), show_interval(*drop, kind)};
}

// Why the claim does not reach this rung, which is the first past it.
std::string why_not(const ShownSearch& search, size_t index) {
  const RungFigures& rung = search.rungs[index];
  const std::string label = search.label(index);
  if (search.samples < search.fewest_samples) {
    return fmt::format("The task has {} samples, and this --max-drop takes {} or more.",
                       search.samples, search.fewest_samples);
  }
  for (size_t later = index; later < search.rungs.size(); ++later) {
    if (const auto& confirmation = search.rungs[later].confirmation) {
      return fmt::format("The gate did not pass {} on fresh samples: {}.", search.label(later),
                         confirmation->reason);
    }
  }
  if (!rung.drop || rung.obstacle)
    return fmt::format("At {}, {}.", label, rung.obstacle.value_or(""));
  const bool is_past = rung.drop->low > search.max_drop;
  const TableEntry drop = drop_entry(rung.drop, search.metric.kind);
  return fmt::format("{} {}: its drop was {}, with n = {}.{}", label,
                     is_past ? "is past the limit" : "could not be shown to be within the limit",
                     beside(drop.text + (search.metric.is_bounded() ? " points" : ""), drop.detail),
                     rung.n,
                     rung.drop->value < search.max_drop ? " More --samples might show it." : "");
}

// Rungs that look safe beyond one that does not.
std::string islands(const ShownSearch& search) {
  std::vector<std::string> labels;
  bool is_beyond = false;
  for (size_t index = 0; index < search.rungs.size(); ++index) {
    const RungFigures& rung = search.rungs[index];
    if (!rung.drop || rung.obstacle) continue;
    if (is_beyond && rung.drop->value <= search.max_drop) labels.push_back(search.label(index));
    is_beyond = is_beyond || rung.drop->low > search.max_drop;
  }
  if (labels.empty()) return "";
  return fmt::format(
      " The curve may not be monotonic: {} lost less. To test that, search there with another "
      "--seed.",
      join(labels, ", "));
}

std::string summary(const ShownSearch& search) {
  const size_t next = search.safe_up_to ? *search.safe_rung() + 1 : 0;
  const std::string limit = next < search.rungs.size() ? why_not(search, next) + islands(search)
                            : search.over_length       ? "Nothing longer was tried."
                                                       : "Nothing smaller was tried.";
  return fmt::format("{}: {}. {}", search.subject(), search.verdict(), limit);
}

std::string screening_words(const RungFigures& rung) {
  if (rung.screening == Screening::kOpen) return rung.n == 0 ? "not run" : "left";
  return rung.screening == Screening::kNotCleared ? "not cleared" : enum_name(rung.screening);
}

Table rung_table(const ShownSearch& search) {
  constexpr ColumnLayout kNumber = ColumnLayout::kNumber;
  const MetricKind kind = search.metric.kind;
  const MemoryMeasure measure = stored_measure({.key = search.rungs[0].cell});
  Table table{.title = fmt::format("{}: {}, with a limit of {} on the drop", search.subject(),
                                   show_metric(search.metric), show_number(search.max_drop, kind)),
              .columns = {{{search.over_length ? "length" : "budget"}},
                          {{to_string(measure) + " memory"}, kNumber},
                          {{"n"}, kNumber},
                          {{"full"}, kNumber},
                          {{"drop"}, kNumber},
                          {{"screening"}},
                          {{"fresh drop"}, kNumber},
                          {{"gate"}}}};
  for (size_t index = 0; index < search.rungs.size(); ++index) {
    const RungFigures& rung = search.rungs[index];
    const Confirmation fresh = rung.confirmation.value_or(Confirmation{});
    table.rows.push_back(
        {.entries = {
             {show_budget(search.label(index))},
             {rung.memory_ratio ? show_ratio(*rung.memory_ratio) : ""},
             {std::to_string(rung.n)},
             {rung.full ? show_number(rung.full->value, kind) : ""},
             drop_entry(rung.drop, kind),
             {screening_words(rung)},
             drop_entry(fresh.drop, kind),
             {rung.confirmation ? fmt::format("{}, n = {}", fresh.verdict, fresh.n) : ""}}});
    for (const std::string& warning : fresh.warnings) {
      table.notes.push_back({"", fmt::format("at {}, {}", search.label(index), warning)});
    }
  }
  if (!search.metric.is_bounded()) {
    table.notes.push_back({"", "this metric is unbounded, so the error rate is only approximate"});
  }
  drop_empty_columns(table);
  return table;
}

// Rungs are evenly spaced, whatever their unit, with the harshest on the right.
Axis ladder_axis(const ShownSearch& search) {
  const size_t rungs = search.rungs.size();
  Axis axis{search.over_length ? "length in tokens" : "budget", -0.5,
            static_cast<double>(rungs) - 0.5};
  const size_t stride = (rungs + kMostTicks - 1) / kMostTicks;
  for (size_t rung = search.safe_rung().value_or(0) % stride; rung < rungs; rung += stride) {
    const CellKey& cell = search.rungs[rung].cell;
    axis.ticks.push_back({static_cast<double>(rung),
                          search.over_length ? std::to_string(*cell.length) : *cell.budget});
  }
  return axis;
}

Figure draw_search_plot(const ShownSearch& search, const std::string& model) {
  const double unit = search.metric.is_bounded() ? 100 : 1;
  const auto point = [&](double x, const Interval& drop) {
    return ChartPoint{x, {unit * drop.value, unit * drop.low, unit * drop.high}};
  };
  Series cleared{.label = "cleared", .style = 0, .joined = false};
  Series others{.label = "not cleared", .style = 1, .joined = false};
  Series fresh{.label = "on fresh samples", .style = 2, .joined = false};
  for (size_t index = 0; index < search.rungs.size(); ++index) {
    const RungFigures& rung = search.rungs[index];
    const auto x = static_cast<double>(index);
    Series& series = rung.screening == Screening::kCleared ? cleared : others;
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

  chart.y = linear_axis(fmt::format("{} in {}{}", search.metric.higher_is_better ? "drop" : "rise",
                                    search.metric.name, unit == 1 ? "" : " (points)"),
                        y_values(chart.series, {0, unit * search.max_drop}));
  if (search.safe_up_to) {
    chart.x_marks = {{static_cast<double>(*search.safe_rung()) + 0.5, "safe to here"}};
  }
  return draw_chart(chart);
}

std::string search_legend(const SearchFinding& finding) {
  const auto grid = std::max<int64_t>(1, finding.grid_evaluations);
  const int64_t spent = finding.evaluations;
  return fmt::format(
      "A safe answer covers its row and every row above it, and nothing between rows. Whatever "
      "the curve, it is false at most {:g}% of the time. Screening stops when the data allow, so "
      "its intervals only describe. Memory includes the policy's state, as a multiple of full's. "
      "This took {} evaluations, {:.0f}% of a full grid's {}.",
      100 * finding.false_claim_chance, spent,
      100 * static_cast<double>(spent) / static_cast<double>(grid), grid);
}

}  // namespace

FindingPage draw_page(const SearchFinding& finding) {
  const bool over_length = finding.over == SearchAxis::kLength;
  const char* sought = over_length ? "longest safe context" : "smallest safe budget";
  FindingPage page{
      .section = TableSection{.title = fmt::format("The {} of {}", sought, finding.model),
                              .warnings = finding.warnings},
      .legend = search_legend(finding)};
  std::vector<std::string> settings;
  for (const ShownSetting& setting : finding.settings)
    settings.push_back(setting.name + " " + setting.value);
  page.section.settings = join(settings, ", ");
  for (const SearchAnswer& answer : finding.searches) {
    const ShownSearch search{answer, over_length, finding.max_drop};
    page.section.paragraphs.push_back(summary(search));
    if (search.rungs[0].n > 0) page.section.tables.push_back(rung_table(search));
    page.figures.push_back(draw_search_plot(search, finding.model));
  }
  for (const auto& [key, reason] : finding.not_applicable) {
    page.section.paragraphs.push_back(fmt::format("{} is not applicable: {}.", key.name(), reason));
  }
  return page;
}

}  // namespace kvstress
