// What follows a prompt's first reply, where there is more than one.
#pragma once

#include <algorithm>
#include <vector>

namespace kvstress {

enum class SequelKind {
  kNone,
  // Each turn goes on from the prompt of the one before, without its reply. The turn's ids begin
  // with the right answer instead, so that an error does not spread.
  kGoldHistory,
  // Each turn takes the first question's place, on the context as the policy left it.
  kRestart,
  // The first reply is `gap` tokens long, with end-of-text barred. The turn's ids follow it.
  kAfterGap,
};

struct Sequel {
  SequelKind kind = SequelKind::kNone;
  std::vector<std::vector<int>> turns;  // What is fed before each later reply. None is empty.
  int gap = 0;

  // The most tokens that stand between the context and a reply, given the first question's.
  int longest_question(int first_question) const {
    int tokens = first_question + gap;
    for (const std::vector<int>& turn : turns) {
      const int size = static_cast<int>(turn.size());
      tokens = kind == SequelKind::kRestart ? std::max(tokens, size) : tokens + size;
    }
    return tokens;
  }
};

}  // namespace kvstress
