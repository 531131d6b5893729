// What an analysis reads: passages of a text, and models, with all that can be checked before any
// work.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/model/weights.h"
#include "engine/sweep/plan.h"
#include "evaluator/plan/manifest.h"
#include "evaluator/tools/analyze/analysis.h"
#include "evaluator/tools/analyze/measures.h"
#include "tokenizer/chat.h"
#include "tokenizer/tokenizer.h"

namespace kvstress {

class PassageSource {
 public:
  // Whatever `--filler` takes.
  explicit PassageSource(std::string name);

  // For people: without the folders.
  std::string short_name() const;
  const std::string& digest() const { return digest_; }
  bool is_built_in() const { return text_.empty(); }

  // Each has `length` ids, any BOS included, and none overlaps another. The first is the text's
  // beginning; each other lies at a random place in its own equal part of the text. Without a count
  // there are kDefaultPassages, or as many as fit. A text that is too short throws.
  std::vector<std::vector<int>> cut(const Tokenizer& tokenizer, int length,
                                    std::optional<int> count, int64_t seed) const;

 private:
  std::string name_;
  std::string text_;
  std::string digest_;
};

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
