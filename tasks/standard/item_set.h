// Which items of a split are run, in what order, and with which examples before them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/options.h"
#include "common/rng.h"
#include "tasks/standard/item.h"
#include "tasks/task.h"

namespace kvstress {

// The `samples` and `fewshot` keys, which outrank the run's flags of those names.
class DrawKeys {
 public:
  enum class Examples { kAllowed, kNone };

  DrawKeys(Options& options, Examples examples);

  std::optional<int> samples(const TaskSetup& setup) const;
  int fewshot(const TaskSetup& setup) const;

 private:
  std::optional<int> samples_;
  std::optional<int> fewshot_;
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

}  // namespace kvstress
