#include <array>

#include "evaluator/tools/search/search.h"
#include "records/json_values.h"
#include "reports/findings/finding.h"

namespace kvstress {
namespace {

// In the order of Screening.
constexpr std::array kScreeningNames = {"open", "cleared", "not_cleared", "obstructed"};

Json interval_or_null(const std::optional<Interval>& interval) {
  return interval ? interval_to_json(*interval) : Json();
}

Json confirmation_to_json(const Check& check) {
  return {{"verdict", to_string(check.verdict)},
          {"reason", check.reason},
          {"n", check.n},
          {"drop", interval_or_null(check.measured)},
          {"lost", check.lost},
          {"gained", check.gained},
          {"warnings", check.warning_messages()}};
}

Json rung_to_json(const Rung& rung, const MetricDescription& metric, const Report& report) {
  std::optional<Interval> drop;
  std::optional<Interval> full;
  if (!rung.pairs.empty()) {
    drop = cautious_drop(metric, rung.pairs);
    full = estimate(metric.kind, side_of(rung.pairs, &ScorePair::reference));
  }
  const Cell* cell = report.find_cell(rung.cell);
  const bool has_memory = cell != nullptr && cell->cache && rung.samples > 0;
  return {{"cell", key_to_json(rung.cell)},
          {"screening", kScreeningNames.at(static_cast<size_t>(rung.screening))},
          {"obstacle", rung.obstacle.empty() ? Json() : Json(rung.obstacle)},
          {"n", rung.samples},
          {"drop", interval_or_null(drop)},
          {"full", interval_or_null(full)},
          {"memory_ratio", has_memory ? or_null(cell->cache->ratio_to_full) : Json()},
          {"confirmation", rung.confirmation ? confirmation_to_json(*rung.confirmation) : Json()}};
}

Json boundary_to_json(const Boundary& boundary, const SearchResult& result) {
  const Ladder& ladder = boundary.ladder;
  Json rungs = Json::array();
  for (const Rung& rung : boundary.rungs)
    rungs.push_back(rung_to_json(rung, ladder.metric, result.report));
  return {{"verdict", boundary.safe_up_to ? "safe" : "undecided"},
          {"safe_up_to",
           boundary.safe_up_to ? key_to_json(ladder.cells[*boundary.safe_up_to]) : Json()},
          {"metric", description_to_json(ladder.metric)},
          {"samples", ladder.samples},
          {"fewest_samples", fewest_search_samples(ladder.metric, *result.limits.max_drop)},
          {"rungs", std::move(rungs)}};
}

}  // namespace

Json search_to_json(const SearchResult& result) {
  // A search's folder is always short of the whole grid, which is no fault.
  Report whole = result.report;
  whole.finished = true;
  Json json = {{"kind", "search"},
               {"schema_version", kFindingSchemaVersion},
               {"model", result.report.model_name},
               {"settings", Json::object()},
               {"over", result.over == SearchAxis::kBudget ? "budget" : "length"},
               {"max_drop", *result.limits.max_drop},
               {"false_claim_chance", kFalseClaimChance},
               {"evaluations", result.found.evaluations},
               {"grid_evaluations", result.found.grid_evaluations},
               {"warnings", whole.all_warnings()},
               {"searches", Json::array()},
               {"not_applicable", Json::array()}};
  for (const auto& [name, value] : result.report.settings) json["settings"][name] = value;
  for (const Boundary& boundary : result.found.each) {
    json["searches"].push_back(boundary_to_json(boundary, result));
  }
  for (const auto& [cell, reason] : result.not_applicable) {
    json["not_applicable"].push_back({{"cell", key_to_json(cell)}, {"reason", reason}});
  }
  return json;
}

}  // namespace kvstress
