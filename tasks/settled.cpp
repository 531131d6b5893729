#include "tasks/settled.h"

#include <algorithm>

#include "common/text.h"

namespace kvstress {

bool is_settled(const SampleSet& samples, const Sample& sample,
                std::span<const Response> responses) {
  if (responses.size() != 1) return false;
  const std::string& reply = responses[0].text;
  const auto score_of = [&](std::string_view text) {
    Response changed = responses[0];
    changed.text = cut_at_stop(text, sample.text.stop_strings);
    const std::vector<Score> scores = samples.score(sample, {&changed, 1});
    return scores.empty() ? 0 : scores[0].value;
  };
  const double score = score_of(reply);
  std::vector<std::string> endings = {"0", "a", " 0 and other words.", "\n0 and other words."};
  if (score < 1) {
    const std::string right = join(sample.text.answers, ", ");
    // If that is not how to score, or another turn met the cap, the endings would prove nothing.
    if (score_of(right) <= score || !responses[0].earlier.empty()) return false;
    endings.insert(endings.end(), {" " + right, "\n" + right});
    for (const std::string& answer : sample.text.answers) {
      for (size_t given = std::min(answer.size(), reply.size()); given > 0; --given) {
        if (!reply.ends_with(std::string_view(answer).substr(0, given))) continue;
        endings.push_back(answer.substr(given));
        break;
      }
    }
  }
  return std::ranges::all_of(
      endings, [&](const std::string& end) { return score_of(reply + end) == score; });
}

}  // namespace kvstress
