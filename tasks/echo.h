// Text that a server or another program hands in as a reply, and that no model wrote: the prompt
// itself, which holds the needle, or an error message.
#pragma once

#include <optional>
#include <string_view>

#include "tasks/reply.h"
#include "tasks/task.h"

namespace kvstress {

// Only letters and digits are compared, and a chat wrapper may stand around the prompt's parts.
struct Echo {
  // That no model wrote it, whatever its length.
  enum class Sign {
    kPossible,  // A part of the prompt that holds no answer.
    kLikely,    // A part that holds one, or all of a prompt that has no context or no question.
    kCertain,   // All of a context, and then all of a question.
  };

  size_t letters = 0;
  Sign sign = Sign::kPossible;

  // Whether a model could not have written as much in so many tokens.
  bool exceeds(int tokens) const;
};

// What the reply repeats, outside its thoughts, of the prompt: all of it, or far more of its start
// or of its end than the answers take. A quotation from the middle is no echo.
std::optional<Echo> find_echo(std::string_view reply, const SampleText& sample,
                              const ReplyForm& form);

// Whether the reply opens as the errors of servers, gateways and Python do, although the sample
// neither asks about errors nor holds those words.
bool is_error_message(std::string_view reply, const SampleText& sample);

}  // namespace kvstress
