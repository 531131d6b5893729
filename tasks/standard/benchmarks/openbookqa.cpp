// OpenBookQA (Mihaylov et al. 2018): elementary science, asked without the book.
#include "tasks/standard/benchmark.h"
#include "tasks/standard/labels.h"

namespace kvstress {
namespace {

Item word_openbookqa(const Record& record, const Record& label) {
  return ai2_question(record, label, "question_stem");
}

}  // namespace

std::unique_ptr<Task> make_openbookqa(Options& options) {
  Benchmark openbookqa{
      .layout = {.folders = {"openbookqa", "OpenBookQA-V1-Sep2018"},
                 .foreign_words = {"additional"}},
      .download = {.hub_id = "allenai/openbookqa",
                   .config = "main",
                   .url = "https://s3-us-west-2.amazonaws.com/ai2-website/data/"
                          "OpenBookQA-V1-Sep2018.zip",
                   .url_sha256 =
                       "82368cf05df2e3b309c17d162e10b888b4d768fad6e171e0a041954c8553be46"},
      .scored = {"test", 500, "Main/test.jsonl"},
      .training = SplitName{"train", 4957, "Main/train.jsonl"},
      .columns = {"question_stem", "choices"},
      .text_columns = {"question_stem", "choices.text", "question.stem", "question.choices.text"},
      .label_column = "answerKey",
      .word = word_openbookqa,
  };
  return make_choice_benchmark(std::move(openbookqa), ChoiceScoring::kAccAndNorm, options);
}

}  // namespace kvstress
