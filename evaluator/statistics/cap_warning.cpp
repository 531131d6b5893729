#include "evaluator/statistics/cap_warning.h"

#include <algorithm>

namespace kvstress {
namespace {

// `settled` speaks for the main score alone: a wrong answer may be complete, and yet the right one
// could have followed it, which `contains` would count.
bool leaves_other_score_open(const SampleRecord& settled, const TaskDescription& task,
                             std::span<const std::string> others) {
  const auto falls_short = [&](const std::string& metric) {
    const Score* score = settled.find_score(metric);
    return score != nullptr && score->value < 1;
  };
  const std::string& main = task.metrics[0].name;
  return falls_short(main) && std::ranges::any_of(others, [&](const std::string& name) {
           const MetricDescription* metric = task.find_metric(name);
           return name != main && metric != nullptr && metric->is_bounded() && !metric->is_graded &&
                  falls_short(name);
         });
}

}  // namespace

bool cap_may_have_mattered(const SampleRecord& record, const TaskDescription& task,
                           std::span<const std::string> also) {
  if (record.settled) return leaves_other_score_open(record, task, also);
  // A graded metric follows `full`'s reply, however that ends.
  const MetricDescription& metric = task.metrics[0];
  if (metric.is_graded) return false;
  // An old record never says that it is settled, but one that has found its answer is.
  const bool seeks_answer = metric.name == "exact_match" || metric.name == "contains";
  const auto is_open = [&](const auto& reply) {
    const Score* score = score_named(reply.scores, metric.name);
    return reply.hit_cap && !(seeks_answer && score != nullptr && score->value == 1);
  };
  return record.repeats.empty() ? is_open(record) : std::ranges::any_of(record.repeats, is_open);
}

void recount_cap_warning(Cell& cell, const TaskDescription& task,
                         std::span<const SampleRecord* const> records,
                         std::span<const std::string> also) {
  const auto is_open = [&](const SampleRecord* record) {
    return cap_may_have_mattered(*record, task, also);
  };
  // The journal of an unfinished run may be ahead of its report.
  const int open = std::min(cell.n, static_cast<int>(std::ranges::count_if(records, is_open)));
  const CellWarning warning{WarningCode::kHitCap, kCapWarning, open};
  const auto known = std::ranges::find(cell.warnings, WarningCode::kHitCap, &CellWarning::code);
  if (known == cell.warnings.end()) {
    if (open > 0) cell.warnings.push_back(warning);
  } else if (open > 0) {
    *known = warning;
  } else {
    cell.warnings.erase(known);
  }
}

}  // namespace kvstress
