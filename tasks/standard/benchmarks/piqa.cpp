// PIQA (Bisk et al. 2020): which of two ways reaches an everyday physical goal.
#include "tasks/standard/benchmark.h"
#include "tasks/standard/labels.h"

namespace kvstress {
namespace {

Item word_piqa(const Record& record, const Record& label) {
  return {.context = "Question: " + record.text("goal") + "\nAnswer:",
          .choices = {record.text("sol1"), record.text("sol2")},
          .gold = numbered_label(label, 0, 2)};
}

}  // namespace

std::unique_ptr<Task> make_piqa(Options& options) {
  Benchmark piqa{
      .layout = {.folders = {"piqa", "physicaliqa-train-dev"}},
      .download = {.hub_id = "baber/piqa",
                   .url = "https://storage.googleapis.com/ai2-mosaic/public/physicaliqa/"
                          "physicaliqa-train-dev.zip"},
      .scored = {"validation", 1838, "dev.jsonl", "dev-labels.lst"},
      .training = SplitName{"train", 16113, "train.jsonl", "train-labels.lst"},
      .columns = {"goal", "sol1", "sol2"},
      .label_column = "label",
      .word = word_piqa,
  };
  return make_choice_benchmark(std::move(piqa), ChoiceScoring::kAccAndNorm, options);
}

}  // namespace kvstress
