// One item of a task: what it asks of the model, what comes back, and how that is scored.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/script.h"
#include "records/run.h"

namespace kvstress {

// What one cell made of one script.
struct Response {
  // kGenerate: the answer that parse_reply() finds in the new tokens. It has no answer prefix, no
  // thoughts and no end-of-text token.
  std::string text;
  std::vector<ChoiceScore> choices;  // kScore: one per choice.
  std::vector<TokenScore> tokens;    // kPerplexity: one per token of `context` after the first.
  std::vector<std::string> earlier;  // In a conversation: the replies before `text`, the last.
};

// The sample as people and other tools see it, without the chat wrapper: a probe line.
struct SampleText {
  std::string context;
  std::string question;
  std::string answer_prefix;
  std::vector<std::string> answers;  // A record's `expected`. Multiple choice: the right choice.
  int max_new_tokens = 0;
  // A reply also ends at the first of these, which is not part of it.
  std::vector<std::string> stop_strings;
  std::vector<std::string> classes;  // Of a classification task: every label that there is.
  // Of a conversation, whose other fields give its last turn. A probe line does not hold these.
  std::vector<std::string> earlier_answers;

  // Covers the text that a program is given, so that an edit to a probe line shows.
  std::string digest() const;
};

// Where a sentence that holds an answer lies.
struct NeedlePlace {
  Span bytes;          // The sentence, in SampleText::context.
  Span tokens;         // The sentence, in Script::context().
  Span answer_tokens;  // The tokens of Script::context() that overlap the answer itself.
  double depth = 0;    // As asked or drawn, from 0 to 1.
  int turn = 0;        // Which reply asks for it, in a conversation.
};

struct Sample {
  SampleText text;
  // Usually one. Each runs on a cache of its own, as the windows of a long page do.
  std::vector<Script> scripts;
  std::vector<NeedlePlace> needles;  // Empty if the task has none, or with `control=absent`.
  std::optional<int> item;           // Which record of the data this is, counted from 0.
  std::vector<int> shots;            // The records shown as examples.
  // Phrases that are the same for every sample that they concern, so that a cell can count them:
  // "cut to the model's window" is shown as "3 of 200 samples: cut to the model's window".
  std::vector<std::string> warnings;

  // Covers every token id that the model is given, and the new-token cap.
  std::string prompt_digest() const;
  // Over all its scripts. Of several choices, or turns that restart, the longest counts.
  int prompt_tokens() const;
  // The first needle's. A conversation has none, as each turn asks for another needle.
  std::optional<double> depth() const;
};

using Score = RecordScore;

// The reply up to the earliest stop string. It is shorter than `reply` exactly if one occurs.
std::string_view cut_at_stop(std::string_view reply, std::span<const std::string> stop_strings);

}  // namespace kvstress
