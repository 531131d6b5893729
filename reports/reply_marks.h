// Shows where a reply departs from its answer.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvstress {

enum class Mark {
  kNone,     // Text around the attempt.
  kRight,    // Part of the attempt that agrees with the answer.
  kWrong,    // In the attempt, but not in the answer.
  kMissing,  // In the answer, but not in the attempt. It is no part of the reply.
};

struct MarkedText {
  std::string text;
  Mark mark = Mark::kNone;

  bool operator==(const MarkedText&) const = default;
};

// The attempt is the stretch of `reply` with the least edit distance to an answer. If it is more
// than half wrong, the reply made no attempt, and all of it is marked as wrong.
std::vector<MarkedText> mark_reply(std::string_view reply, std::span<const std::string> answers);

}  // namespace kvstress
