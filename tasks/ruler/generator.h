// What the generators of RULER's five kinds of task share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/rng.h"
#include "tasks/probe.h"
#include "tokenizer/chat.h"

namespace kvstress {

struct RulerWording {
  std::string instruction;  // Opens the context.
  std::string question;
  std::string answer_prefix;
};

// What all samples of one task and length have in common.
struct RulerFrame {
  PromptFormat format;
  bool asks = true;  // False in the completion form, which has no instruction or question.
  bool absent = false;
  int length = 0;
  int cap = 0;  // RULER's. A sample gets more if its answers need more with this tokenizer.

  RulerWording in_form(RulerWording wording) const;
  // A sample's text around `body`. `example` comes first, and may be empty.
  SampleText text(const RulerWording& wording, std::string_view example, std::string_view body,
                  std::vector<std::string> answers) const;
  // A small task with its reply, and a blank line after it.
  std::string solved(const RulerWording& wording, std::string_view body,
                     std::span<const std::string> answers) const;
};

// `rng` is the sample's own, and the same at every length and depth.
class RulerGenerator {
 public:
  virtual ~RulerGenerator() = default;

  // Of the prompt and the cap, with the smallest haystack.
  virtual int least_tokens(int index, Rng rng) const = 0;
  virtual Sample make(int index, Rng rng) const = 0;
  virtual DataInfo data() const = 0;
  virtual std::vector<std::string> warnings() const { return {}; }
  virtual int most_samples() const { return Options::kNoLimit; }
};

using RulerDesign =
    std::function<std::unique_ptr<RulerGenerator>(const RulerFrame&, const TaskSetup&)>;

// Each asks `options` for the keys of its kind.
RulerDesign design_needles(Options& options);
RulerDesign design_variables(Options& options);
RulerDesign design_common_words(Options& options);
RulerDesign design_frequent_words(Options& options);
RulerDesign design_documents(Options& options);

// For haystacks of whole items: the most that fit the length, or enough to come within 0.5% of it.
// `least` items must fit.
int count_fitting_items(const RulerFrame& frame, int least,
                        const std::function<SampleText(int count)>& text_with);

// Hyphenated words, such as `brave-otter`, for keys and lists: an endless list in a random order.
// No word is part of another.
class WordPairs {
 public:
  explicit WordPairs(Rng rng);

  // Past the 16,384 pairs, they come again with a number between their halves.
  std::string operator[](size_t index) const;

  static std::string lists_digest();

 private:
  std::vector<uint16_t> order_;
};

}  // namespace kvstress
