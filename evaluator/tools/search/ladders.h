// From a search's request to the run that it draws on, and from that run's plan to ladders.
#pragma once

#include "evaluator/tools/search/search.h"

namespace kvstress {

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
