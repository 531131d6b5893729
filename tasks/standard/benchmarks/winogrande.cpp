// WinoGrande (Sakaguchi et al. 2019): which option in the blank makes the sentence's end likelier.
#include "tasks/standard/benchmark.h"
#include "tasks/standard/labels.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

Item word_winogrande(const Record& record, const Record& label) {
  const std::string sentence = record.text("sentence");
  const size_t blank = sentence.find('_');
  if (blank == std::string::npos) record.at("sentence").refuse("it has no _ to fill in");
  return {.context = sentence.substr(0, blank),
          .choices = {record.text("option1"), record.text("option2")},
          .gold = numbered_label(label, 1, 2),
          .ending = std::string(python::strip(sentence.substr(blank + 1)))};
}

}  // namespace

std::unique_ptr<Task> make_winogrande(Options& options) {
  Benchmark winogrande{
      // The data set comes in six sizes, which share their validation split.
      .layout = {.folders = {"winogrande", "winogrande_1.1", "winogrande_xl"},
                 .foreign_words = {"xs", "s", "m", "l", "debiased"},
                 .suffixes = {"xl"}},
      .download = {.hub_id = "allenai/winogrande",
                   .config = "winogrande_xl",
                   .url = "https://storage.googleapis.com/ai2-mosaic/public/winogrande/"
                          "winogrande_1.1.zip"},
      .scored = {"validation", 1267, "dev.jsonl"},
      .training = SplitName{"train", 40398, "train_xl.jsonl"},
      .columns = {"sentence", "option1", "option2"},
      .label_column = "answer",
      .word = word_winogrande,
  };
  return make_choice_benchmark(std::move(winogrande), ChoiceScoring::kAcc, options);
}

}  // namespace kvstress
