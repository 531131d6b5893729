// Items that the model answers in its own words.
#pragma once

#include "tasks/standard/item_set.h"

namespace kvstress {

std::vector<MetricDescription> reply_metrics();
// `exact_match`: the whole reply is one of the answers, space around it aside. `contains`: one of
// them occurs in it, letter case aside.
std::vector<Score> score_against(std::span<const std::string> answers, std::string_view reply);

struct ReplyRules {
  std::string answer_prefix;
  int max_new_tokens = 32;
  std::vector<std::string> stop_strings;
  decltype(&score_against) score = score_against;
};

std::unique_ptr<SampleSet> make_reply_set(ItemPool pool, const DrawKeys& keys,
                                          const TaskSetup& setup, const ReplyRules& rules,
                                          const std::string& instruction);

}  // namespace kvstress
