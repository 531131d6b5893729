// The models that an analysis reads, each with all that can be checked before any work.
#pragma once

#include "engine/model/weights.h"
#include "engine/sweep/plan.h"
#include "evaluator/plan/manifest.h"
#include "evaluator/tools/analyze/full_pass.h"
#include "evaluator/tools/analyze/passages.h"
#include "evaluator/tools/analyze/request.h"
#include "tokenizer/chat.h"

namespace kvstress {

// One model's work at one length.
struct PassageSet {
  int length = 0;
  std::vector<std::vector<int>> ids;
  PassPlan plan;  // Its maps are of the first passage.
  // With the analysis of errors: the passages as prompts, and a plan for each cell.
  std::vector<Prompt> prompts;
  std::vector<BranchPlan> plans;
  size_t cells_at_a_time = 0;
};

struct AnalysedModel {
  std::string label;
  ModelIdentity identity;
  ModelConfig config;
  PromptFormat format;
  PolicyDefaults defaults;
  // One of the two. Random weights are drawn anew for each passage.
  std::optional<ModelWeights> weights;
  std::optional<Initialisation> initialisation;
  std::vector<Compression> cells;
  std::vector<PassageSet> sets;
};

// Each model at each revision, and the random controls before or after them, as the weights were
// named. `warnings` gets what readers must know.
std::vector<AnalysedModel> prepare_models(const AnalysisRequest& request, const PassageSource& text,
                                          const Backend& backend,
                                          std::vector<std::string>& warnings);

}  // namespace kvstress
