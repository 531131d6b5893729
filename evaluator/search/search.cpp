#include "evaluator/search/search.h"

#include "common/digest.h"
#include "common/error.h"
#include "common/lists.h"
#include "evaluator/search/ladders.h"
#include "evaluator/search/swept_records.h"

namespace kvstress {
namespace {

// It stands in the folder's report.json, where it also tells a search's folder from a run's.
constexpr std::string_view kChosenSamples =
    "`search` chose which samples each of these cells ran. Its answers are in findings/.";

}  // namespace

bool SearchResult::is_decided() const {
  return std::all_of(found.each.begin(), found.each.end(),
                     [](const Boundary& boundary) { return boundary.safe_up_to.has_value(); });
}

std::string SearchResult::name() const {
  std::string question = fmt::format("{} {}", *limits.max_drop, limits.min_reference.value_or(-1));
  for (const Boundary& boundary : found.each) {
    question += fmt::format("\n{} {}", boundary.ladder.metric.name, boundary.ladder.samples);
    for (const CellKey& cell : boundary.ladder.cells) question += "\n" + cell.name();
  }
  return "search-" + sha256(question).substr(0, 8);
}

SearchResult run_search(SearchRequest request, const RunObserver& observer) {
  const RunConfig config = search_config(request);
  LadderPlan plan;
  OpenRun run = open_run(config, observer.notice, "-search", [&](const Manifest& manifest) {
    plan = plan_ladders(request, config, manifest);
  });
  Manifest manifest = run.preparation->manifest();
  const bool is_a_search = holds(manifest.warnings, kChosenSamples);
  add_new(manifest.warnings, std::string(kChosenSamples));
  RunWriter writer(run.folder, std::move(manifest), run.preparation->outdated_policies());
  if (writer.index().size() > 0 && !is_a_search) {
    throw Error("{} holds a run, which a search would leave unfinished; choose another --out",
                run.folder.string());
  }
  for (const std::string& advice : sample_advice(plan.ladders, *request.limits.max_drop)) {
    observer.notice(advice);
  }
  if (writer.index().size() > 0) {
    observer.notice(fmt::format("Resuming {}: it holds {} records", run.folder.string(),
                                writer.index().size()));
  }

  SearchResult result{.folder = run.folder,
                      .over = request.over,
                      .limits = std::move(request.limits),
                      .not_applicable = std::move(plan.not_applicable)};
  result.report = write_run(writer, run.folder, [&] {
                    SweptRecords records(run, writer, observer);
                    result.found = find_boundaries(plan.ladders, result.limits, records);
                  }).report;
  std::erase(result.report.warnings, kChosenSamples);
  return result;
}

}  // namespace kvstress
