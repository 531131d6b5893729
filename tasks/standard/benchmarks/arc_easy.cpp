// ARC-Easy (Clark et al. 2018): school science questions.
#include "tasks/standard/benchmark.h"
#include "tasks/standard/labels.h"

namespace kvstress {
namespace {

Item word_arc_easy(const Record& record, const Record& label) {
  Item item = ai2_question(record, label, "question");
  item.context = "Question: " + item.context + "\nAnswer:";
  return item;
}

}  // namespace

std::unique_ptr<Task> make_arc_easy(Options& options) {
  Benchmark arc_easy{
      .layout = {.folders = {"arc_easy", "ai2_arc", "ARC-V1-Feb2018-2"},
                 .foreign_words = {"challenge"}},
      .download = {.hub_id = "allenai/ai2_arc",
                   .config = "ARC-Easy",
                   .url = "https://s3-us-west-2.amazonaws.com/ai2-website/data/ARC-V1-Feb2018.zip"},
      .scored = {"test", 2376, "ARC-Easy-Test.jsonl"},
      .training = SplitName{"train", 2251, "ARC-Easy-Train.jsonl"},
      .columns = {"question", "choices"},
      .text_columns = {"question", "choices.text", "question.stem", "question.choices.text"},
      .label_column = "answerKey",
      .word = word_arc_easy,
  };
  return make_choice_benchmark(std::move(arc_easy), ChoiceScoring::kAccAndNorm, options);
}

}  // namespace kvstress
