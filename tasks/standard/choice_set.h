// Items that are scored by the log-likelihood of their choices, exactly as lm-eval scores them.
#pragma once

#include "tasks/standard/item_set.h"

namespace kvstress {

enum class ChoiceScoring {
  kAcc,         // The likeliest choice is the right one.
  kAccAndNorm,  // Also after dividing by each choice's length in characters.
  kLastWord,    // The one choice, which has its own space: whether it is greedy; its perplexity.
};

std::vector<MetricDescription> choice_metrics(ChoiceScoring scoring);

// `instruction`, if not empty, opens every prompt.
std::unique_ptr<SampleSet> make_choice_set(ItemPool pool, const DrawKeys& keys,
                                           const TaskSetup& setup, ChoiceScoring scoring,
                                           const std::string& instruction = {});

}  // namespace kvstress
