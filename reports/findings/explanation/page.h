// The parts of an explanation's page. Tables and pictures share their words.
#pragma once

#include "records/findings/explanation.h"
#include "reports/findings/finding.h"

namespace kvstress {

// The first and the last token at which a head dropped part of the answer, if any did.
std::optional<std::pair<int, int>> tokens_of_drops(const Explanation& explanation);

// "uuid at 2048 tokens, sample 3: h2o 20%, streaming"
std::string explained_subject(const Explanation& explanation);
// One line.
std::string explained_verdict(const Explanation& explanation);
// What the cache did with the answer, and then what the test showed.
std::vector<std::string> explained_story(const Explanation& explanation);
// The run's warnings, and one if the replay is not the stored record.
std::vector<std::string> explained_warnings(const Explanation& explanation);
// "copy" or "read"
std::string_view reading_verb(const AnswerAttention& reading);
// "right", "wrong" or "50% right"
std::string show_outcome(double score);

struct LabelledReply {
  std::string label;
  const ExplainedReply* reply;
};
// `full`, the cell and the tests that have a bearing on it.
std::vector<LabelledReply> labelled_replies(const Explanation& explanation);

// The verdict, the replies, the needle and the time at which it went.
Figure draw_explained_story(const Explanation& explanation);
// By layer and head.
std::vector<Figure> draw_explained_maps(const Explanation& explanation);

}  // namespace kvstress
