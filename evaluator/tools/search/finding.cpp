// A search's result as its finding.
#include "evaluator/tools/search/search.h"

namespace kvstress {
namespace {

RungFigures figures_of(const Rung& rung, const MetricDescription& metric, const Report& report) {
  RungFigures figures{.cell = rung.cell, .screening = rung.screening, .n = rung.samples};
  if (!rung.obstacle.empty()) figures.obstacle = rung.obstacle;
  if (!rung.pairs.empty()) {
    figures.drop = cautious_drop(metric, rung.pairs);
    figures.full = estimate(metric.kind, side_of(rung.pairs, &ScorePair::reference));
  }
  const Cell* cell = report.find_cell(rung.cell);
  if (cell != nullptr && cell->cache && rung.samples > 0)
    figures.memory_ratio = cell->cache->ratio_to_full;
  if (const std::optional<Check>& check = rung.confirmation) {
    figures.confirmation = Confirmation{.verdict = std::string(to_string(check->verdict)),
                                        .reason = check->reason,
                                        .n = check->n,
                                        .drop = check->measured,
                                        .lost = check->lost,
                                        .gained = check->gained,
                                        .warnings = check->warning_messages()};
  }
  return figures;
}

}  // namespace

SearchFinding finding_of(const SearchResult& result) {
  // A search's folder is always short of the whole grid, which is no fault.
  Report whole = result.report;
  whole.finished = true;
  std::erase(whole.warnings, RunWarning::of_search());
  SearchFinding finding{.model = whole.model_name,
                        .settings = whole.settings,
                        .over = result.over,
                        .max_drop = *result.limits.max_drop,
                        .false_claim_chance = kFalseClaimChance,
                        .evaluations = result.found.evaluations,
                        .grid_evaluations = result.found.grid_evaluations,
                        .warnings = whole.all_warnings(),
                        .not_applicable = result.not_applicable};
  for (const Boundary& boundary : result.found.each) {
    const Ladder& ladder = boundary.ladder;
    SearchAnswer& answer = finding.searches.emplace_back(
        SearchAnswer{.metric = ladder.metric,
                     .samples = ladder.samples,
                     .fewest_samples = fewest_search_samples(ladder.metric, finding.max_drop)});
    if (boundary.safe_up_to) answer.safe_up_to = ladder.cells[*boundary.safe_up_to];
    for (const Rung& rung : boundary.rungs)
      answer.rungs.push_back(figures_of(rung, ladder.metric, whole));
  }
  return finding;
}

}  // namespace kvstress
