// One item of a task: what it asks of the model, what comes back, and how that is scored.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/sequel.h"

namespace kvstress {

enum class RequestKind {
  kGenerate,    // Decode greedily after context + question.
  kScore,       // The log-likelihood of each continuation.
  kPerplexity,  // Each token of `context` after the first, given those before it.
};

struct Continuation {
  std::vector<int> context;  // Not empty.
  std::vector<int> ids;
};

// One sequence for the engine, in token ids, with the chat wrapper and any BOS in place.
struct Request {
  RequestKind kind = RequestKind::kGenerate;
  std::vector<int> context;   // kGenerate, kPerplexity
  std::vector<int> question;  // kGenerate. It ends with the answer prefix.
  int max_new_tokens = 0;
  std::vector<Continuation> choices;  // kScore
  Sequel sequel;                      // kGenerate. Each later reply has the same cap.
};

struct ChoiceResult {
  double loglikelihood = 0;
  bool greedy = false;  // Every token of the continuation was the top one.
};

struct TokenResult {
  float logprob = 0;
  float divergence = 0;  // KL(full || this cell), in nats.
  bool same_top = true;  // The top token is `full`'s.
  bool after_eviction = false;
  float full_logprob = 0;  // Of the same token, with nothing evicted.
};

// What one cell made of one request.
struct Response {
  // kGenerate: the answer that parse_reply() finds in the new tokens. It has no answer prefix, no
  // thoughts and no end-of-text token.
  std::string text;
  std::vector<ChoiceResult> choices;  // kScore: one per choice.
  std::vector<TokenResult> tokens;    // kPerplexity: one per token of `context` after the first.
  std::vector<std::string> earlier;   // With a sequel: the replies before `text`, the last.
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
};

struct Span {
  int begin = 0;
  int end = 0;  // One past the last.
};

// Where a sentence that holds an answer lies.
struct NeedlePlace {
  Span bytes;          // The sentence, in SampleText::context.
  Span tokens;         // The sentence, in Request::context.
  Span answer_tokens;  // The tokens of Request::context that overlap the answer itself.
  double depth = 0;    // As asked or drawn, from 0 to 1.
  int turn = 0;        // Which reply asks for it, in a conversation.
};

struct Sample {
  SampleText text;
  // Usually one. Each runs on a cache of its own, as the windows of a long page do.
  std::vector<Request> requests;
  std::vector<NeedlePlace> needles;  // Empty if the task has none, or with `control=absent`.
  std::optional<int> item;           // Which record of the data this is, counted from 0.
  std::vector<int> shots;            // The records shown as examples.
  // Phrases that are the same for every sample that they concern, so that a cell can count them:
  // "cut to the model's window" is shown as "3 of 200 samples: cut to the model's window".
  std::vector<std::string> warnings;

  // The first needle's. A conversation has none, as each turn asks for another needle.
  std::optional<double> depth() const;
};

struct Score {
  std::string metric;
  double value = 0;
  double weight = 1;  // Words, bytes or tokens: see Aggregate.
};

// The reply up to the earliest stop string. It is shorter than `reply` exactly if one occurs.
std::string_view cut_at_stop(std::string_view reply, std::span<const std::string> stop_strings);

}  // namespace kvstress
