// What every task offers. A Task is a parsed spec; preparing it for a model gives its SampleSet.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/budget.h"
#include "common/script.h"
#include "records/run.h"
#include "tasks/tool_calls.h"

namespace kvstress {

// What one cell made of one script.
struct Response {
  // kGenerate: the answer that parse_reply() finds in the new tokens. It has no answer prefix, no
  // thoughts and no end-of-text token.
  std::string text;
  ToolCalls tool_calls;              // Those that `text` holds.
  std::vector<ChoiceScore> choices;  // kScore: one per choice.
  std::vector<TokenScore> tokens;    // kPerplexity: one per token of `context` after the first.
  std::vector<std::string> earlier;  // In a conversation: the replies before `text`, the last.
  // As far as Grading asks for them. `tokens` then has those of `full`'s replies.
  std::vector<TokenScore> answer_tokens;
  std::optional<bool> is_same_reply;
  int unfollowed_tokens = 0;  // Of `full`'s replies, where a server could not go on from them.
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
  // Of a chat that is more than a user's message: {"messages": [...], "tools": [...]} in OpenAI's
  // form, without the final reply or its prefix.
  std::string conversation;

  // Covers the text that a program is given, so that an edit to a probe line shows.
  std::string digest() const;
};

// Throws if there is no answer, or a blank one, which every reply would contain.
void require_answers(const SampleText& text);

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

  bool opens_reply = false;  // The task writes the reply's start, so there is no room for thoughts.

  // Covers every token id that the model is given, and the new-token cap.
  std::string prompt_digest() const;
  // Over all its scripts. Of several choices, or turns that restart, the longest counts.
  int prompt_tokens() const;
  // The first needle's. A conversation has none, as each turn asks for another needle.
  std::optional<double> depth() const;
};

// The reply up to the earliest stop string. It is shorter than `reply` exactly if one occurs.
std::string_view cut_at_stop(std::string_view reply, std::span<const std::string> stop_strings);

class FillerSource;
class PromptFormat;

// A task's inputs. What the pointers lead to must outlive the SampleSet.
struct TaskSetup {
  // The tokenizer, with the chat template unless there is none or `--chat off` was given.
  const PromptFormat* format = nullptr;
  // `--chat on`. Probes use a template whenever there is one; benchmarks only when it is forced.
  bool chat_forced = false;
  int window = 0;              // The model's positions.
  bool beyond_window = false;  // Longer probes are allowed, with a warning.
  std::optional<int> length;   // Given exactly when Task::has_length().
  uint64_t seed = 0;
  // One for the whole run (datasets/filler.h). It reads nothing until a task asks for text.
  FillerSource* filler = nullptr;
  std::optional<std::filesystem::path> data_dir;
  // `--fewshot` and `--samples`, if given. The task's own keys of those names outrank them.
  std::optional<int> fewshot;
  std::optional<int> samples;
};

// The data or filler that samples are made from. A run refuses to resume when the digest changes.
struct DataInfo {
  std::string source;            // For people: a file, a data set's id, or "built-in".
  std::string digest;            // SHA-256. It does not depend on how many samples are taken.
  std::optional<int64_t> items;  // Of the split as found; none for filler.
  std::optional<int64_t> official_items;  // If this differs from `items`, the split is partial.
  int fewshot = 0;
};

// The samples of one task at one length. All members may be called from several threads.
class SampleSet {
 public:
  virtual ~SampleSet() = default;

  virtual int size() const = 0;
  // Depends only on the index, the seed, the task and its inputs, and never on size().
  virtual Sample sample(int index) const = 0;
  // One response per script, in order. The main metric comes first. A metric that has no meaning
  // for this sample is left out.
  virtual std::vector<Score> score(const Sample& sample,
                                   std::span<const Response> responses) const = 0;
  virtual DataInfo data() const = 0;
  // Whole sentences that hold for every cell of the set, such as that the split is partial.
  virtual std::vector<std::string> warnings() const { return {}; }
  // What to tell the one who starts a run, and no reader of its results.
  virtual std::vector<std::string> notices(std::span<const Regime> /*regimes*/) const { return {}; }
};

// Making one reads no file, so that `list` and errors in a spec cost nothing.
class Task {
 public:
  virtual ~Task() = default;

  virtual RequestKind kind() const = 0;
  // Whether samples are fitted to `--lengths`. Otherwise the task's cells have no length.
  virtual bool has_length() const { return false; }
  // The main metric first.
  virtual std::vector<MetricDescription> metrics() const = 0;
  // What a model scores that gives any of the context's values, whatever the question.
  virtual double chance() const { return 0; }
  // The reason, if the regime has no meaning here. By default this follows from kind().
  virtual std::optional<std::string> why_not_in(Regime regime) const;

  // Reads or downloads the data and makes every check, so that no sample fails later.
  // The Task must outlive the result.
  virtual std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const = 0;

  // Scores a reply's answer from text alone, as `kvstress score` must. It may use only the fields
  // of SampleText that a probe line holds. Tasks that do not generate keep the default: it throws.
  virtual std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const;
};

}  // namespace kvstress
