#include "tasks/task.h"

#include "common/error.h"

namespace kvstress {

std::optional<std::string> Task::why_not_in(Regime regime) const {
  if (kind() == RequestKind::kScore && regime == Regime::kAfterQuestion) {
    return "every scored token is part of the question, so a cut after it would change nothing";
  }
  if (kind() == RequestKind::kPerplexity && regime != Regime::kStreaming) {
    return "perplexity has no context to cut, so it applies only in streaming";
  }
  return std::nullopt;
}

std::vector<Score> Task::score_reply(const SampleText& /*text*/, std::string_view /*reply*/) const {
  throw Error("this task is scored from log-probabilities, not from a reply; use `kvstress run`");
}

}  // namespace kvstress
