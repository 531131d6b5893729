// A reply, parsed into thoughts, an answer and the answer's tool calls. Every runner parses here,
// and a metric sees no thoughts.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/task.h"

namespace kvstress {

class Tokenizer;

// What the task and the prompt settle about a reply.
struct ReplyForm {
  std::vector<std::string> stop_strings;  // They count only in the answer.
  bool starts_in_thoughts = false;        // The prompt has opened a think block.
};
// Of a sample that generates.
ReplyForm reply_form(const Sample& sample, const Tokenizer& tokenizer);

// Whether a prompt, with its special tokens, ends inside a think block that its chat template or
// its answer prefix has opened.
bool ends_in_thoughts(std::string_view prompt, std::string_view answer_prefix);

struct Reply {
  std::string text;    // Thoughts and answer, up to a stop string: a record's `output`.
  std::string answer;  // What follows the thoughts and the blank lines after them.
  bool ends_in_thoughts = false;
  bool met_stop_string = false;
};
// A block that closes without having opened was opened by the prompt, whatever `form` says: another
// program may have used another template.
Reply parse_reply(std::string_view text, const ReplyForm& form);

// All that stands before and after the thoughts, whatever the stop strings.
std::string outside_thoughts(std::string_view text, const ReplyForm& form);

// The answers of a request's turns and the last one's tool calls, as its task scores them.
Response response_to(std::span<const Reply> turns);

// The reply that a server has split. Without an answer, the thoughts did not end.
std::string join_thoughts(std::string_view thoughts, std::string_view answer);

// The special tokens without which thoughts could not be told from the answer,
std::vector<std::string> special_thought_marks(const Tokenizer& tokenizer);
// and those without which a tool call could not be read.
std::vector<std::string> special_call_marks(const Tokenizer& tokenizer);
// The reply's text, without a stop id at its end, and with no special tokens but those.
std::string decode_reply(const Tokenizer& tokenizer, std::span<const int> ids,
                         const std::vector<int>& stop_ids);

}  // namespace kvstress
