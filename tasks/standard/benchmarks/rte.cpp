// RTE (Dagan et al. 2006 and successors), from GLUE: whether one text entails another.
#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "tasks/standard/benchmark.h"
#include "tasks/standard/labels.h"

namespace kvstress {
namespace {

std::vector<std::string> label_names() { return {"entailment", "not_entailment"}; }

Item question(std::string_view premise, std::string_view hypothesis, int gold) {
  return {.context = fmt::format("{}\nQuestion: {} True or False?\nAnswer:", premise, hypothesis),
          .choices = {"True", "False"},
          .gold = gold};
}

bool is_superglue(const Record& record) { return record.has("premise"); }

Item word(const Record& record, const Record& label) {
  const int gold = parse_real(trim(label.text())) ? numbered_label(label, 0, 2)
                                                  : named_label(label, label_names());
  if (is_superglue(record))
    return question(record.text("premise"), record.text("hypothesis"), gold);
  return question(record.text("sentence1"), record.text("sentence2"), gold);
}

std::optional<std::string> caveat(const Record& first) {
  if (!is_superglue(first)) return std::nullopt;
  return "The data is SuperGLUE's copy of RTE (lm-eval's sglue_rte), which lacks some quotation "
         "marks that GLUE's has.";
}

// GLUE's own table never quotes a cell: a quotation mark at a cell's start belongs to the text.
bool read_glue_table(const DataFile& file, Split& into) {
  if (file.extension() != ".tsv") return false;
  LineReader lines(file);
  if (lines.next() != "index\tsentence1\tsentence2\tlabel") return false;
  const std::vector<std::string> names = label_names();
  while (const std::optional<std::string_view> line = lines.next()) {
    if (trim(*line).empty()) continue;
    const std::string place = fmt::format("{}, line {}", lines.name(), lines.line());
    const std::vector<std::string> cells = split(*line, '\t');
    if (cells.size() != 4) throw Error("{}: there are {} columns, not 4", place, cells.size());
    const auto name = std::find(names.begin(), names.end(), ascii_lower(trim(cells[3])));
    if (name == names.end()) {
      throw Error("{}: the label \"{}\" is out of range: it must be one of {}", place, cells[3],
                  join(names, ", "));
    }
    into.items.push_back(question(cells[1], cells[2], name - names.begin()));
    into.items.back().place = place;
  }
  return true;
}

}  // namespace

std::unique_ptr<Task> make_rte(Options& options) {
  Benchmark rte{
      .layout = {.folders = {"rte"}},
      .download = {.hub_id = "nyu-mll/glue",
                   .config = "rte",
                   .url = "https://dl.fbaipublicfiles.com/glue/data/RTE.zip",
                   .url_holds_records = false},
      .scored = {"validation", 277, "dev.tsv"},
      .training = SplitName{"train", 2490, "train.tsv"},
      .columns = {"sentence1", "sentence2", "premise", "hypothesis"},
      .label_column = "label",
      .word = word,
      .read_own_format = read_glue_table,
      .caveat = caveat,
  };
  return make_choice_benchmark(std::move(rte), ChoiceScoring::kAcc, options);
}

}  // namespace kvstress
