// A probe only says what to hide and what to ask. Shared code seeds it, buries the needles in
// filler, fits the prompt to the length, runs the controls and scores the reply.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/options.h"
#include "common/rng.h"
#include "datasets/filler.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/task.h"

namespace kvstress {

class Tokenizer;
class ToolFormat;

struct ProbeMessage {
  std::string role;
  std::string content;
  std::optional<ToolCall> call;  // Of an assistant's message that has no content.
};

struct Needle {
  std::string text;   // One sentence, in ASCII.
  std::string value;  // What it tells, if anything. No filler holds it. It need not be an answer.
  double depth = 0;   // From 0, before all filler, to 1. Needles of one depth keep their order.
  // In a history: from a user's message to an assistant's, of which one is `text`. By default the
  // user says it.
  std::vector<ProbeMessage> messages;
};

enum class Arrangement {
  kBuried,         // The needles lie in the filler.
  kSystemMessage,  // The needles are the system message, and the filler is the user's.
  kFillerInReply,  // The needles are the whole context, and the filler opens the answer prefix.
  kHistory,        // A chat. The filler before a needle opens its first message.
};

// A turn before the last.
struct Exchange {
  std::string question;
  std::string answer_prefix;
  std::string answer;      // The value of a needle. Empty for a gap.
  std::string gold_reply;  // What follows the prefix in the history.
};

using SentenceSource = std::unique_ptr<SentenceStream>;

// One sample, before filler is added.
struct Probe {
  std::string instruction;  // Opens the context. May be empty.
  std::vector<Needle> needles;
  std::string question;
  // Starts the reply, with no space at its end. It is all that the completion form asks.
  std::string answer_prefix;
  std::vector<std::string> answers;  // All are asked for. Each is the value of a needle.
  // A whole right reply, where that is more than those values. It leads the sample's answers, so it
  // is what `answer_logprob` follows, and the cap has room for it.
  std::string right_reply;
  int least_new_tokens = 0;  // The cap, unless the answers need more.
  std::vector<std::string> stop_strings;

  Arrangement arrangement = Arrangement::kBuried;
  std::vector<std::string> banned;  // Kept out of the filler, besides the needles' values.
  std::function<SentenceSource(SentenceSource)> rework_filler;  // May be unset.

  // Of kHistory.
  int filler_turns = 1;         // Exchanges that only divide the filler, evenly.
  std::string tools;            // A JSON list of schemas in OpenAI's form. May be empty.
  bool has_plain_tools = true;  // ToolFormat::is_plain()

  std::vector<Exchange> earlier;  // Of a conversation.
  History history = History::kGold;
  int gap = 0;
};

enum class Haystack { kFiller, kNoise };

// What a sample is drawn for.
struct ProbeFrame {
  const Tokenizer& tokenizer;
  bool asks;         // The chat form. Otherwise the instruction and the questions will be dropped.
  bool own_control;  // See ProbeDesign::own_control.
  const ToolFormat& tool_format;
};

using ProbeScorer = std::function<std::vector<Score>(const SampleText&, const Response&)>;

struct ProbeDesign {
  AnswerForm form = AnswerForm::kWholeNumber;
  Haystack haystack = Haystack::kFiller;  // The default of the key `haystack`.
  // Make one draw a statement: the order in which arguments are evaluated varies by compiler.
  std::function<Probe(Rng&, const ProbeFrame&)> draw;

  int candidates = 1;  // How many of the context's values a model could choose among.
  // A third value of the key `control`, and what it does.
  std::string_view own_control;
  std::string_view own_control_help;
  std::vector<MetricDescription> metrics = {{"exact_match"}, {"contains"}};
  ProbeScorer score;                 // If unset, score_recall(). It is never given a blank answer.
  std::optional<int> filler_tokens;  // Takes the place of the key, so the probe has no length.
  std::string_view seed_name;        // Of another probe, to draw what that one draws.
  std::function<std::optional<std::string>(Regime)> why_not_in;  // May be unset.
  bool has_tools = false;  // Otherwise ProbeFrame::tool_format is plain, whatever the template.
};

// `exact_match` and `contains`.
std::vector<Score> score_recall(AnswerForm form, std::span<const std::string> answers,
                                std::string_view reply);

// Also asks `options` for the keys that all probes share.
std::unique_ptr<Task> make_probe_task(Options& options, ProbeDesign design);

// Refuses a length below `least` or beyond the model's positions. Where `--beyond-window` allows
// the latter, returns the warning.
std::optional<std::string> check_probe_length(std::string_view task, int least,
                                              const TaskSetup& setup);

// The key `depth`: a number from 0 to 1, or `random`.
class Depth {
 public:
  Depth() = default;  // Random.
  Depth(Options& options, std::string_view fallback);

  // Always takes one number from `rng`, so that a sweep over depths changes nothing else.
  double draw(Rng& rng) const { return fixed_.value_or(rng.fraction()); }

 private:
  std::optional<double> fixed_;
};

}  // namespace kvstress
