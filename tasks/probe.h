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
#include "tasks/answer_match.h"
#include "tasks/task.h"

namespace kvstress {

struct Needle {
  std::string text;   // One sentence, in ASCII.
  std::string value;  // What it tells. No filler holds this; one that is no answer is a distractor.
  double depth = 0;   // From 0, before all filler, to 1. Needles of one depth keep their order.
};

// One sample, before filler is added.
struct Probe {
  std::string instruction;  // Opens the context. May be empty.
  std::vector<Needle> needles;
  std::string question;
  // Starts the reply, with no space at its end. It is all that the completion form asks.
  std::string answer_prefix;
  std::vector<std::string> answers;  // All are asked for. Each is the value of a needle.
  int least_new_tokens = 0;          // The cap, unless the answers need more.
};

enum class Haystack { kFiller, kNoise };

struct ProbeDesign {
  AnswerForm form = AnswerForm::kWholeNumber;
  Haystack haystack = Haystack::kFiller;  // The default of the key `haystack`.
  // Make one draw a statement: the order in which arguments are evaluated varies by compiler.
  std::function<Probe(Rng&)> draw;
};

// Also asks `options` for the keys that all probes share.
std::unique_ptr<Task> make_probe_task(Options& options, ProbeDesign design);

// Refuses a length below `least` or beyond the model's positions. Where `--beyond-window` allows
// the latter, returns the warning.
std::optional<std::string> check_probe_length(std::string_view task, int least,
                                              const TaskSetup& setup);

// The key `depth`: a number from 0 to 1, or `random`.
class Depth {
 public:
  Depth(Options& options, std::string_view fallback);

  // Always takes one number from `rng`, so that a sweep over depths changes nothing else.
  double draw(Rng& rng) const { return fixed_.value_or(rng.fraction()); }

 private:
  std::optional<double> fixed_;
};

}  // namespace kvstress
