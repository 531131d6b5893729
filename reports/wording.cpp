#include "reports/wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/lists.h"
#include "common/text.h"
#include "records/references.h"

namespace kvstress {

std::string show_number(double value, MetricKind kind, Sign sign) {
  const char* prefix = value < 0 ? "-" : value > 0 && sign == Sign::kAlways ? "+" : "";
  const double size = std::abs(value);
  if (kind == MetricKind::kBoundedMean) return fmt::format("{}{:.1f}", prefix, 100 * size);
  if (size >= 1e5 || (size > 0 && size < 1e-3)) return fmt::format("{}{:.1e}", prefix, size);
  const int decimals = kind == MetricKind::kPerplexity && (size >= 0.1 || size == 0) ? 2 : 4;
  return fmt::format("{}{:.{}f}", prefix, size, decimals);
}

std::string show_interval(const Interval& interval, MetricKind kind, Sign sign) {
  if (interval.low == -kInfinity && interval.high == kInfinity) return "";
  return fmt::format("[{}, {}]", show_number(interval.low, kind, sign),
                     show_number(interval.high, kind, sign));
}

std::string beside(const std::string& left, const std::string& right) {
  return left + (left.empty() || right.empty() ? "" : " ") + right;
}

std::string show_share(double share) {
  const bool is_between = share > 0 && share < 1;
  return fmt::format("{:.1f}", is_between ? std::clamp(100 * share, 0.1, 99.9) : 100 * share);
}

std::string whole_percent(double share) {
  const bool is_between = share > 0 && share < 1;
  return fmt::format("{:.0f}%", is_between ? std::clamp(100 * share, 1.0, 99.0) : 100 * share);
}

std::string show_ratio(double ratio) {
  return fmt::format("{:.{}f}x", ratio, ratio < 0.05 ? 3 : 2);
}

std::string show_metric(const MetricDescription& metric) {
  if (metric.higher_is_better) return metric.name + (metric.is_bounded() ? " (%)" : "");
  return metric.name + (metric.is_bounded() ? " (%, lower is better)" : " (lower is better)");
}

std::string show_task(const TaskDescription& task, std::optional<int> length) {
  std::string text = task.shown_name();
  if (length) text += fmt::format(" at {} tokens", *length);
  if (task.fewshot > 0) text += fmt::format(", {}-shot", task.fewshot);
  if (task.is_partial()) text += ", partial split";
  return text;
}

std::string show_suite(const SuiteScores& suite) {
  const size_t tasks = suite.mean.tasks.size();
  std::string text =
      suite.is_whole ? fmt::format("{}{} average", suite.benchmark, suite.variant)
      : suite.benchmark.empty()
          ? fmt::format("mean of {} tasks", tasks)
          : fmt::format("mean of {} of {}'s {} tasks{}", tasks, suite.benchmark,
                        suite.official_tasks,
                        suite.variant.empty() ? "" : " (" + suite.variant.substr(1) + ")");
  if (suite.is_subset) text += " on a subset";
  if (suite.mean.length) text += fmt::format(" at {} tokens", *suite.mean.length);
  return text;
}

std::string capitalised(std::string text) {
  if (!text.empty() && is_ascii_lower(text[0])) text[0] += 'A' - 'a';
  return text;
}

std::string show_budget(const std::string& budget) {
  if (!ascii_lower(budget).ends_with('x')) return budget;
  return fmt::format("1/{}", trim(std::string_view(budget).substr(0, budget.size() - 1)));
}

std::string show_regime(const CellKey& key) { return key.regime ? to_string(*key.regime) : ""; }

std::string with_regime(const std::string& text, std::optional<Regime> regime) {
  return regime ? text + ", " + to_string(*regime) : text;
}

std::string show_method(const CellKey& key) {
  return key.budget ? key.shown_policy() + " " + show_budget(*key.budget) : key.shown_policy();
}

std::string show_cell(const CellKey& key) { return with_regime(show_method(key), key.regime); }

std::string show_group(const Cell& cell) {
  if (cell.is_reference()) return cell.key.is_full() ? "" : "another program";
  std::string regime = cell.key.regime ? to_string(*cell.key.regime) : "no regime";
  if (cell.reference == kFullPolicy) return regime;
  return regime + ", against " + (cell.reference == kUnknownReference ? "nothing" : cell.reference);
}

std::string show_sample(int sample, std::optional<int> item) {
  return fmt::format("sample {}{}", sample,
                     item ? fmt::format(" (record {})", int64_t{*item} + 1) : "");
}

std::optional<std::string> show_kl_floor(const Cell& cell) {
  if (cell.kl_floor) {
    return fmt::format("rounding alone gives a KL of {} (full with another 16-bit cache)",
                       show_number(cell.kl_floor->nats, MetricKind::kRatio));
  }
  const CellMetric* noise = cell.find_metric(kKlDivergence);
  if (!cell.is_reference() || cell.evicted || noise == nullptr) return std::nullopt;
  return fmt::format("the server's noise alone gives a KL of {} (full, asked twice)",
                     show_number(noise->score.value, MetricKind::kRatio));
}

std::string show_counts(std::span<const int> counts) {
  const auto [least, most] = std::minmax_element(counts.begin(), counts.end());
  return *least == *most ? fmt::format("n = {}", *least)
                         : fmt::format("n = {} to {}", *least, *most);
}

std::string show_counts(std::span<const Cell* const> cells) {
  return show_counts(list_of(cells, [](const Cell* cell) { return cell->n; }));
}

std::string show_settings(const std::vector<ShownSetting>& settings) {
  return join(
      list_of(settings, [](const ShownSetting& one) { return one.name + ": " + one.value; }), "; ");
}

std::vector<std::string> run_labels(std::span<const StoredRun> runs) {
  std::set<std::string> models;
  for (const StoredRun& run : runs) models.insert(run.report.model_name);
  const bool by_model = models.size() == runs.size() && !models.contains("");
  return list_of(runs,
                 [&](const StoredRun& run) { return by_model ? run.report.model_name : run.name; });
}

}  // namespace kvstress
