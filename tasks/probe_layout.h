// From a probe to a sample: its text, its token ids, and a size that is exactly as asked.
#pragma once

#include <string>
#include <vector>

#include "datasets/filler.h"
#include "tasks/haystack.h"
#include "tasks/probe.h"
#include "tokenizer/chat.h"

namespace kvstress {

// The least cap on new tokens that lets a reply give all of these.
int new_tokens_for(std::span<const std::string> answers, const Tokenizer& tokenizer);

class ProbeLayout {
 public:
  // `absent` leaves out the needles that hold an answer. `format` must outlive this.
  ProbeLayout(Probe probe, const PromptFormat& format, bool absent);

  // The prompt with no filler, and the new-token cap.
  int least_tokens() const { return bare_.tokens; }

  // A sample whose prompt and cap take `tokens` together, which is at least least_tokens(). They
  // never take more. Where no cut of the filler comes within `slack` of that, the sample says so.
  Sample fill(const Filler& filler, Rng rng, int tokens, int slack) const;

 private:
  struct Draft {
    BuriedNeedles context;
    std::string answer_prefix;
    PromptIds ids;
    Script script;
    int tokens = 0;  // Of the prompt and the cap.
    bool filler_repeats = false;
  };

  Draft draft(const FillerRun& filler, size_t bytes) const;
  Draft closest_draft(FillerRun& filler, int tokens) const;
  std::vector<NeedlePlace> locate_answers(const Draft& draft) const;
  bool is_answer(const Needle& needle) const;

  Probe probe_;
  const PromptFormat& format_;
  std::vector<std::string> earlier_answers_;
  std::vector<std::string> banned_;  // With the values of all needles, absent ones too.
  std::vector<std::vector<int>> later_turns_;
  int max_new_tokens_ = 0;
  Draft bare_;  // With no filler.
};

}  // namespace kvstress
