#include "tasks/conversation.h"

#include <cassert>

#include "tokenizer/chat.h"

namespace kvstress {
namespace {

std::vector<int> encode_turn(History kind, const Exchange& before, const Exchange& turn,
                             const PromptFormat& format) {
  if (kind == History::kGold) {
    return format.encode_next_turn(before.gold_reply, turn.question, turn.answer_prefix);
  }
  if (kind == History::kOwnText) {
    return format.tokenizer().encode("\n\n" + turn.answer_prefix, TextPosition::kContinuation);
  }
  // A question is tokenised apart from its context, so any context will do.
  return format
      .encode({.context = ".", .question = turn.question, .answer_prefix = turn.answer_prefix})
      .question;
}

}  // namespace

std::vector<std::vector<int>> encode_later_turns(const Probe& probe, const PromptFormat& format) {
  std::vector<Exchange> turns = probe.earlier;
  turns.push_back({probe.question, probe.answer_prefix});
  std::vector<std::vector<int>> ids;
  for (size_t turn = 1; turn < turns.size(); ++turn) {
    ids.push_back(encode_turn(probe.history, turns[turn - 1], turns[turn], format));
  }
  return ids;
}

std::string history_text(const Probe& probe) {
  std::string text;
  if (probe.history != History::kGold) return text;
  for (const Exchange& turn : probe.earlier) {
    text += turn.question;
    if (!turn.question.empty() && !turn.question.ends_with('\n')) text += '\n';
    text += turn.answer_prefix + turn.gold_reply + "\n\n";
  }
  return text;
}

}  // namespace kvstress
