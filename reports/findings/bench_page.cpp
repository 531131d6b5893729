// What compression does to latency, throughput and the largest batch.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/text.h"
#include "records/findings/bench.h"
#include "reports/findings/finding.h"
#include "reports/plots/chart.h"
#include "reports/wording.h"

namespace kvstress {
namespace {

bool have_one_batch(const ServingFigures& a, const ServingFigures& b) {
  return a.largest == b.largest && (a.largest || a.batch == b.batch);
}

// With three digits, as a GPU and a CPU are orders of magnitude apart.
TableEntry time_entry(const Interval& time, double unit = 1) {
  const double order = std::floor(std::log10(std::max(unit * time.value, 1e-3)));
  const int decimals = static_cast<int>(std::max(2 - order, 0.0));
  const auto show = [&](double value) { return fmt::format("{:.{}f}", unit * value, decimals); };
  if (!std::isfinite(time.low) || !std::isfinite(time.high)) return {show(time.value)};
  return {show(time.value), fmt::format("[{}, {}]", show(time.low), show(time.high))};
}

TableRow serving_row(const ServingFigures& own, std::span<const ServingFigures> all) {
  TableRow row{
      .entries = {{show_method(own.key)}, {std::to_string(own.batch), own.largest ? "max" : ""}}};
  if (own.batch == 0) {
    row.entries.insert(row.entries.end(), 4, {"-"});
  } else {
    const auto full = std::find_if(all.begin(), all.end(), [&](const ServingFigures& other) {
      return other.key.is_full() && other.batch > 0 && have_one_batch(other, own);
    });
    const double speed = own.tokens_per_second().value;
    const bool is_compared = !own.key.is_full() && full != all.end();
    const bool has_overhead = own.key.budget && own.policy_share;
    row.entries.insert(row.entries.end(),
                       {time_entry(own.first_token_seconds),
                        time_entry(own.step_seconds, 1000),
                        {fmt::format("{:.0f}", speed),
                         is_compared ? show_ratio(speed / full->tokens_per_second().value) : ""},
                        {has_overhead ? fmt::format("{:.1f}%", 100 * *own.policy_share) : ""}});
  }
  row.entries.push_back({format_bytes(own.peak_bytes)});
  row.entries.push_back({own.read_bytes ? format_bytes(*own.read_bytes) : ""});
  return row;
}

// `all` are of one length, in the order of their regimes.
Table serving_table(std::span<const ServingFigures> all) {
  Table table = table_with_columns(
      fmt::format("Length {}", *all[0].key.length), {"policy"},
      {"batch", "first token (s)", "step (ms)", "tokens/s", "overhead", "peak", "read"});
  for (const ServingFigures& timed : all)
    table.add_row(show_regime(timed.key), serving_row(timed, all).entries);
  drop_empty_columns(table);
  return table;
}

// A timing without an interval is drawn as a point, and not as a bar across the chart.
ChartPoint point_at(double x, const Interval& y) {
  return std::isfinite(y.low) && std::isfinite(y.high) ? ChartPoint{x, y} : exact_point(x, y.value);
}

Figure draw_timings(Caption caption, Axis x, std::string y_label, std::vector<Series> series) {
  const std::vector<double> values = y_values(series, {0});
  return draw_chart({.caption = std::move(caption),
                     .x = std::move(x),
                     .series = std::move(series),
                     .intervals = IntervalStyle::kBars,
                     .y = linear_axis(std::move(y_label), values)});
}

// A series for each policy and regime, at the batch size of `like`.
template <typename Measure>
Figure budget_chart(std::span<const ServingFigures> all, const ServingFigures& like,
                    Caption caption, std::string y_label, const Measure& measure) {
  std::vector<Series> series;
  for (const ServingFigures& timed : all) {
    if (timed.batch == 0 || !have_one_batch(timed, like)) continue;
    std::string label = with_regime(timed.key.shown_policy(), timed.key.regime);
    if (timed.kind == MethodKind::kSelects) label += " (entries read; it holds all)";
    if (series.empty() || series.back().label != label) series.push_back({label, series.size()});
    const int entries = *(timed.key.budget ? timed.budget_entries : timed.key.length);
    series.back().points.push_back(point_at(entries, measure(timed)));
  }
  sort_points(series);
  const std::vector<double> entries = x_values(series, {0});
  return draw_timings(std::move(caption), linear_axis("budget (entries per KV head)", entries),
                      std::move(y_label), std::move(series));
}

void add_length(FindingPage& page, std::vector<ServingFigures> all, const std::string& subtitle) {
  std::stable_sort(all.begin(), all.end(), [](const ServingFigures& a, const ServingFigures& b) {
    return a.key.regime < b.key.regime;
  });
  page.section.tables.push_back(serving_table(all));
  const auto caption = [&](std::string_view what) {
    return Caption{fmt::format("{} at {} tokens", what, *all[0].key.length), subtitle};
  };
  page.figures.push_back(
      budget_chart(all, all[0], caption("Time to the first token"), "seconds",
                   [](const ServingFigures& timed) { return timed.first_token_seconds; }));
  for (const ServingFigures& full : all) {
    if (!full.key.is_full()) continue;
    const std::string batch =
        full.largest ? "the largest batch" : fmt::format("batch {}", full.batch);
    page.figures.push_back(
        budget_chart(all, full, caption("Decoding " + batch), "tokens/s",
                     [](const ServingFigures& timed) { return timed.tokens_per_second(); }));
  }
}

void add_sweeps(FindingPage& page, std::span<const SweepTiming> sweeps,
                const std::string& subtitle) {
  Table table =
      table_with_columns("One sample through all cells", {}, {"length", "cells", "seconds"});
  std::vector<Series> series = {Series{.joined = false}};
  for (const auto& [length, cells, seconds] : sweeps) {
    table.rows.push_back(
        {.entries = {{std::to_string(length)}, {std::to_string(cells)}, time_entry(seconds)}});
    series[0].points.push_back(point_at(length, seconds));
  }
  page.figures.push_back(draw_timings({table.title, subtitle},
                                      logarithmic_axis("length in tokens", x_values(series), 2),
                                      "seconds", series));
  page.section.tables.push_back(std::move(table));
}

}  // namespace

FindingPage draw_page(const BenchResult& bench) {
  const std::string repeats = fmt::format("medians of n = {}", bench.repeats);
  FindingPage page;
  page.section.title = bench.model;
  page.section.settings =
      fmt::format("kv {}, {} {}, threads {}, {} new tokens, {}, weights {}, process peak {}",
                  bench.kv, bench.device, bench.simd, bench.threads, bench.new_tokens, repeats,
                  format_bytes(bench.weight_bytes), format_bytes(bench.peak_resident_bytes));
  const std::string subtitle = page.section.title + "; " + repeats;

  const auto length_of = [](const ServingFigures& timed) { return timed.key.length; };
  for (const auto& cells : group_by(bench.cells, length_of)) add_length(page, cells, subtitle);
  if (!bench.sweeps.empty()) add_sweeps(page, bench.sweeps, subtitle);

  page.legend =
      "A median's 95% interval takes six repeats or more. Those follow one another, so it does not "
      "cover slow changes in the machine's speed.";
  if (bench.cells.empty()) return page;
  page.legend +=
      " A step decodes one token for every sequence. Beside tokens/s stands its multiple of "
      "full's. Overhead is the share of a request's time spent scoring and evicting, without what "
      "attention does of that itself, such as evicting at every token of a prompt. Peak is "
      "weights, caches and policy state. Read is what a step reads of one sequence's cache.";
  if (bench.fit_bytes) {
    page.legend += fmt::format(" The batch marked max is the largest that fits {}.",
                               format_bytes(*bench.fit_bytes));
  }
  return page;
}

}  // namespace kvstress
