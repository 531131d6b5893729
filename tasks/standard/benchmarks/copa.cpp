// COPA (Roemmele et al. 2011), from SuperGLUE: the likelier cause or effect.
#include "common/text.h"
#include "common/unicode.h"
#include "tasks/standard/benchmark.h"
#include "tasks/standard/labels.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

// lm-eval gives each choice a space of its own, so that two stand before it.
std::string as_clause(const Record& choice) {
  const std::string text = choice.text();
  if (text.empty()) choice.refuse("the choice is empty");
  const size_t first = ceil_character(text, std::min<size_t>(1, text.size()));
  return " " + to_lower(text.substr(0, first)) + text.substr(first);
}

Item word_copa(const Record& record, const Record& label) {
  const bool asks_cause = one_of(record.at("question"), {"cause", "effect"}) == 0;
  std::string premise(python::strip(record.text("premise")));
  if (!premise.empty()) premise.resize(floor_character(premise, premise.size() - 1));
  return {.context = premise + (asks_cause ? " because" : " therefore"),
          .choices = {as_clause(record.at("choice1")), as_clause(record.at("choice2"))},
          .gold = numbered_label(label, 0, 2)};
}

}  // namespace

std::unique_ptr<Task> make_copa(Options& options) {
  Benchmark copa{
      .layout = {.folders = {"copa"}},
      .download = {.hub_id = "aps/super_glue",
                   .config = "copa",
                   .url = "https://dl.fbaipublicfiles.com/glue/superglue/data/v2/COPA.zip"},
      .scored = {"validation", 100, "val.jsonl"},
      .training = SplitName{"train", 400, "train.jsonl"},
      .columns = {"premise", "choice1", "choice2", "question"},
      .label_column = "label",
      .word = word_copa,
  };
  return make_choice_benchmark(std::move(copa), ChoiceScoring::kAcc, options);
}

}  // namespace kvstress
