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

}  // namespace kvstress
