#include "evaluator/tools/search/search.h"

#include <numeric>

#include "common/digest.h"
#include "common/error.h"
#include "common/lists.h"
#include "records/json_field.h"
#include "records/run_files.h"
#include "reports/findings/finding.h"

namespace kvstress {
namespace {

constexpr std::string_view kSeenSamples =
    "another search in this folder ran these cells with another number of samples, so the fresh "
    "ones may have been seen. If its result led to this search, the 5% does not hold: use another "
    "--seed and --out";

// Whether a search stored in the folder ran one of these cells with another number of samples. The
// halves then lie elsewhere, and what is fresh to this search need not be fresh to its user.
bool was_split_otherwise(const std::filesystem::path& folder, std::span<const Ladder> ladders) {
  for (const StoredFinding& finding : read_findings(folder)) {
    const JsonField document = JsonField::parse(finding.json, finding.source);
    if (document["kind"].text() != SearchFinding::kKind) continue;
    for (const SearchAnswer& search : document.as<SearchFinding>().searches) {
      for (const RungFigures& rung : search.rungs) {
        const auto differs = [&](const Ladder& ladder) {
          return ladder.samples != search.samples && holds(ladder.cells, rung.cell);
        };
        if (rung.n > 0 && std::ranges::any_of(ladders, differs)) return true;
      }
    }
  }
  return false;
}

// From the journal if they are there, and otherwise from the runner.
class RunRecords final : public RecordSource {
 public:
  explicit RunRecords(Run& run) : run_(run) {
    scan_journal(run.folder() / kSamplesFile,
                 [&](const SampleRecord& record, LinePlace /*place*/) { keep(record); });
  }

  // The cells that want the same samples of a set go together, so each sample is read once.
  void evaluate(std::span<const SampleRange> ranges) override {
    std::map<std::pair<int, int>, std::vector<PlannedSet>> parts;
    for (const auto& [cell, first, end] : ranges) {
      PlannedSet& part = planned_set(parts[{first, end}], cell.task, cell.length);
      part.samples = end;
      part.only.resize(end - first);
      std::iota(part.only.begin(), part.only.end(), first);
      add_new(part.cells, cell);
    }
    for (const auto& [samples, sets] : parts) {
      run_.work_through(run_.schedule(sets), [&](const SampleRecord& record) { keep(record); });
    }
  }

  const SampleRecord& record(const CellKey& cell, int sample) const override {
    return records_.at(cell).at(sample);
  }

 private:
  void keep(const SampleRecord& record) { records_[record.cell][record.sample] = record; }

  Run& run_;
  std::map<CellKey, std::map<int, SampleRecord>> records_;
};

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

bool SearchResult::is_decided() const {
  // As in the gate, a policy or a task that is applicable nowhere has not been judged.
  const auto is_searched = [&](std::string CellKey::*coordinate, const CellKey& key) {
    return std::ranges::any_of(found.each, [&](const Boundary& boundary) {
      return boundary.ladder.cells[0].*coordinate == key.*coordinate;
    });
  };
  const auto is_covered = [&](const InapplicableCell& cell) {
    return is_searched(&CellKey::policy, cell.key) && is_searched(&CellKey::task, cell.key);
  };
  const auto is_safe = [](const Boundary& boundary) { return boundary.safe_up_to.has_value(); };
  return std::ranges::all_of(found.each, is_safe) &&
         std::ranges::all_of(not_applicable, is_covered);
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
  bool is_a_search = false;
  const std::unique_ptr<Runner> runner = make_runner(config, observer.notice);
  Run run(config, *runner, observer,
          {.folder_suffix = "-search",
           .check_plan =
               [&](const Manifest& manifest) { plan = plan_ladders(request, config, manifest); },
           .mark =
               [&](Manifest& manifest) {
                 is_a_search = std::ranges::any_of(manifest.warnings, &RunWarning::marks_search);
                 add_new(manifest.warnings, RunWarning::of_search());
               }});
  if (run.index().size() > 0 && !is_a_search) {
    throw Error("{} holds a run, which a search would leave unfinished; choose another --out",
                run.folder().string());
  }
  for (const std::string& advice : sample_advice(plan.ladders, *request.limits.max_drop)) {
    observer.notice(advice);
  }
  if (run.index().size() > 0) {
    observer.notice(
        fmt::format("Resuming {}: it holds {} records", run.folder().string(), run.index().size()));
  }

  const bool is_seen = was_split_otherwise(run.folder(), plan.ladders);

  SearchResult result{.folder = run.folder(),
                      .over = request.over,
                      .limits = std::move(request.limits),
                      .not_applicable = std::move(plan.not_applicable)};
  result.report = run.record([&] {
                       RunRecords records(run);
                       result.found = find_boundaries(plan.ladders, result.limits, records);
                     })
                      .report;
  if (is_seen) result.report.warnings.push_back({std::string(kSeenSamples)});
  return result;
}

// A search's result as its finding.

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
