// Which items of a split are run, in what order, and with which examples before them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/options.h"
#include "common/rng.h"
#include "tasks/standard/item.h"
#include "tasks/task.h"
#include "tokenizer/chat.h"

namespace kvstress {

// The key `samples` of a task that has data.
std::optional<int> ask_for_samples(Options& options);

// The `samples` and `fewshot` keys, which outrank the run's flags of those names.
class DrawKeys {
 public:
  enum class Examples { kAllowed, kNone };

  DrawKeys(Options& options, Examples examples, int usual_fewshot = 0);

  std::optional<int> samples(const TaskSetup& setup) const;
  int fewshot(const TaskSetup& setup) const;

 private:
  std::optional<int> samples_;
  std::optional<int> fewshot_;
  int usual_fewshot_;
};

// 0 to count - 1 in the order of a task's samples. A subset is a start of it, and so is extended
// by every larger one.
std::vector<int> sample_order(size_t count, std::string_view task, uint64_t seed);

// Of the items as worded, so that every layout and format of the same data has one digest.
std::string digest_of(const Split& scored, const std::optional<Split>& training);

std::vector<Score> main_first(std::string_view metric, std::vector<Score> scores);

struct ItemPool {
  std::string task;  // Seeds the draws.
  Split scored;
  std::optional<Split> training;  // Without it, examples are other scored items.
  std::string settings;     // Whatever else, beyond the spec, changes results. It joins the digest.
  std::string main_metric;  // If it is not the first that the subclass scores.
  bool is_lm_eval_task = false;
};

// A SampleSet over a split. Subclasses word and score the items that it draws.
class ItemSet : public SampleSet {
 public:
  ItemSet(ItemPool pool, const DrawKeys& keys, const TaskSetup& setup);

  int size() const final { return size_; }
  Sample sample(int index) const final;
  std::vector<Score> score(const Sample& sample, std::span<const Response> responses) const final;
  DataInfo data() const final { return data_; }
  std::vector<std::string> warnings() const final;

 protected:
  virtual Sample word(const Item& item, std::span<const Item* const> examples) const = 0;
  virtual std::vector<Score> score_item(const Item& item,
                                        std::span<const Response> responses) const = 0;

  const std::vector<Item>& items() const { return pool_.scored.items; }
  // Whether a long prompt loses its start, as lm-eval's do. That would break a chat, and take a
  // user's instruction, so those are shortened within.
  bool cuts_start(const PromptFormat& format) const;

 private:
  const Split& example_split() const { return pool_.training ? *pool_.training : pool_.scored; }
  void require_enough_examples() const;
  std::vector<int> draw_examples(int row) const;

  ItemPool pool_;
  DataInfo data_;
  Rng example_rng_;
  std::vector<int> order_;
  int size_;
};

// A sample's warning when its prompt was too long.
inline constexpr const char* kCutToWindow = "cut to the model's window";

// Of the part that shorten_to_fit() shortens: a character at each end.
constexpr int kLeastKeptBytes = 8;

// Takes out as little as will make the prompt fit: solved examples from the first on, and then the
// middle of the context. The chat's opening, the instruction and the question stay; only where
// there is no context does the question lose its middle. Throws, naming `place`, if that is not
// enough.
void shorten_to_fit(PromptText& prompt, const std::function<bool(const PromptText&)>& fits,
                    std::string_view place);

// Items that are scored by the log-likelihood of their choices, exactly as lm-eval scores them.

enum class ChoiceScoring {
  kAcc,         // The likeliest choice is the right one.
  kAccAndNorm,  // Also after dividing by each choice's length in characters.
  kLastWord,    // The one choice, which has its own space: whether it is greedy; its perplexity.
};

std::vector<MetricDescription> choice_metrics(ChoiceScoring scoring);

// `instruction`, if not empty, opens every prompt.
std::unique_ptr<SampleSet> make_choice_set(ItemPool pool, const DrawKeys& keys,
                                           const TaskSetup& setup, ChoiceScoring scoring,
                                           const std::string& instruction = {});

// Items that the model answers in its own words.

std::vector<MetricDescription> reply_metrics();
// `exact_match`: the whole reply is one of the answers, space around it aside. `contains`: one of
// them occurs in it, letter case aside.
std::vector<Score> score_against(std::span<const std::string> answers, std::string_view reply);

std::vector<MetricDescription> math_metrics();
// `math_match`: the reply's final answer equals one of these, which are LaTeX. `boxed`: it has a
// box.
std::vector<Score> score_as_math(std::span<const std::string> answers, std::string_view reply);

// The key `max_new_tokens`. `fallback` describes the cap without it.
std::optional<int> ask_for_cap(Options& options, std::string_view fallback);

struct ReplyRules {
  std::string answer_prefix;
  int max_new_tokens = 32;
  std::vector<std::string> stop_strings;
  decltype(&score_against) score = score_against;
};

std::unique_ptr<SampleSet> make_reply_set(ItemPool pool, const DrawKeys& keys,
                                          const TaskSetup& setup, const ReplyRules& rules,
                                          const std::string& instruction);

}  // namespace kvstress
