// A whole search, from its settings to its document. The `search` command adds only a display.
#pragma once

#include "evaluator/run/run.h"
#include "evaluator/tools/search/boundary.h"

namespace kvstress {

struct SearchRequest {
  // Its budgets or its lengths are the ladder, if `given` names them. Its samples are all that a
  // search may use of a task and length.
  RunConfig config;
  SearchAxis over = SearchAxis::kBudget;
  Limits limits;  // `max_drop`, and perhaps `metric` and `min_reference`.
};

struct SearchResult {
  std::filesystem::path folder;
  Report report;  // Of the records in the folder.
  SearchAxis over = SearchAxis::kBudget;
  Limits limits;
  Boundaries found;
  std::vector<InapplicableCell> not_applicable;  // Without the coordinate that is searched.

  bool is_decided() const;
  // The same for the same question, and otherwise different.
  std::string name() const;
};

// Records are journalled as a run's are, so the same request resumes.
SearchResult run_search(SearchRequest request, const RunObserver& observer = {});

SearchFinding finding_of(const SearchResult& result);

// From a search's request to the run that it draws on, and from that run's plan to ladders.

// Resolved, with the ladder in order and a grid for each task. Refuses what cannot be searched.
RunConfig search_config(const SearchRequest& request);

struct LadderPlan {
  std::vector<Ladder> ladders;
  std::vector<InapplicableCell> not_applicable;
};

// `config` is from search_config. The manifest may plan more, for earlier searches in its folder.
LadderPlan plan_ladders(const SearchRequest& request, const RunConfig& config,
                        const Manifest& manifest);

// What the samples of each task allow, in sentences.
std::vector<std::string> sample_advice(std::span<const Ladder> ladders, double max_drop);

}  // namespace kvstress
