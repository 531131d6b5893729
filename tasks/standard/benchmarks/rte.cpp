// RTE (Dagan et al. 2006 and successors), from GLUE: whether one text entails another.
#include "common/text.h"
#include "tasks/standard/benchmark.h"
#include "tasks/standard/labels.h"

namespace kvstress {
namespace {

bool is_superglue(const Record& record) { return record.has("premise"); }

Item word_rte(const Record& record, const Record& label) {
  const bool superglue = is_superglue(record);
  const std::vector<std::string> names = {"entailment", "not_entailment"};
  return {.context = record.text(superglue ? "premise" : "sentence1") +
                     "\nQuestion: " + record.text(superglue ? "hypothesis" : "sentence2") +
                     " True or False?\nAnswer:",
          .choices = {"True", "False"},
          .gold = parse_real(trim(label.text())) ? numbered_label(label, 0, 2)
                                                 : named_label(label, names)};
}

std::optional<std::string> caveat(const Record& first) {
  if (!is_superglue(first)) return std::nullopt;
  return "The data is SuperGLUE's copy of RTE (lm-eval's sglue_rte), which lacks some quotation "
         "marks that GLUE's has.";
}

}  // namespace

std::unique_ptr<Task> make_rte(Options& options) {
  Benchmark rte{
      .layout = {.folders = {"rte"}},
      .download = {.hub_id = "nyu-mll/glue",
                   .config = "rte",
                   .url = "https://dl.fbaipublicfiles.com/glue/data/RTE.zip"},
      .scored = {"validation", 277, "dev.tsv"},
      .training = SplitName{"train", 2490, "train.tsv"},
      .columns = {"sentence1", "sentence2", "premise", "hypothesis"},
      .label_column = "label",
      .word = word_rte,
      .caveat = caveat,
  };
  return make_choice_benchmark(std::move(rte), ChoiceScoring::kAcc, options);
}

}  // namespace kvstress
