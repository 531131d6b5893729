#include "tasks/task.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/digest.h"
#include "common/error.h"
#include "common/text.h"

namespace kvstress {

std::string SampleText::digest() const {
  return sha256(fmt::format("{}\n{}\n{}\n{}{}{}", max_new_tokens, context.size(), question.size(),
                            context, question, answer_prefix));
}

void require_answers(const SampleText& text) {
  const auto is_blank = [](const std::string& answer) { return trim(answer).empty(); };
  if (text.answers.empty() || std::ranges::any_of(text.answers, is_blank)) {
    throw Error("an answer is empty, so no reply can be scored against it");
  }
}

// Records of every format pair by this, so its layout must not change.
std::string Sample::prompt_digest() const {
  std::string digested;
  const auto add = [&](const std::vector<int>& ids) {
    for (const int id : ids) digested += std::to_string(id) + ',';
    digested += '|';
  };
  for (const Script& script : scripts) {
    add(script.kind() == RequestKind::kScore ? std::vector<int>() : script.context());
    if (script.kind() != RequestKind::kGenerate) add({});
    for (const std::vector<int>& question : script.questions()) add(question);
    for (const Choice& choice : script.choices()) {
      add(choice.context);
      add(choice.continuation);
    }
    if (const std::optional<History> history = script.history()) {
      const int gap = history == History::kOwnText ? script.turns()[0].step->max_tokens : 0;
      add({static_cast<int>(*history), gap});
    }
    if (const auto& thinking = script.steps.back().thinking) add(thinking->answer_prefix);
    digested += std::to_string(script.max_new_tokens()) + '\n';
  }
  return sha256(digested);
}

int Sample::prompt_tokens() const {
  size_t total = 0;
  for (const Script& script : scripts) {
    size_t longest = 0;
    for (const Turn& turn : script.turns()) {
      longest = std::max(longest, turn.prompt().size() + turn.step->tokens.size());
    }
    total += longest;
  }
  return static_cast<int>(total);
}

std::optional<double> Sample::depth() const {
  if (needles.empty() || !text.earlier_answers.empty()) return std::nullopt;
  return needles[0].depth;
}

std::string_view cut_at_stop(std::string_view reply, std::span<const std::string> stop_strings) {
  size_t end = reply.size();
  for (const std::string& stop : stop_strings) {
    if (!stop.empty()) end = std::min(end, reply.find(stop));
  }
  return reply.substr(0, end);
}

std::optional<std::string> Task::why_not_in(Regime regime) const {
  if (kind() == RequestKind::kScore && regime == Regime::kAfterQuestion) {
    return "every scored token is part of the question, so a cut after it would change nothing";
  }
  if (kind() == RequestKind::kScore && regime == Regime::kDecoding) {
    return "choices are scored and not generated, so there is no reply to compress";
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
