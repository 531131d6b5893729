// The multiple-choice benchmarks: how each words a record, and then where its data is.
#include "common/error.h"
#include "common/text.h"
#include "common/unicode.h"
#include "tasks/standard/benchmark.h"
#include "tasks/standard/item.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

Item word_piqa(const Record& record, const Record& label) {
  return {.context = "Question: " + record.text("goal") + "\nAnswer:",
          .choices = {record.text("sol1"), record.text("sol2")},
          .gold = numbered_label(label, 0, 2)};
}

Item word_arc_easy(const Record& record, const Record& label) {
  Item item = ai2_question(record, label, "question");
  item.context = "Question: " + item.context + "\nAnswer:";
  return item;
}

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

constexpr std::string_view kAfterLetter = " ) ";

// Cuts "a ) 38 , b ) 27 , ... e ) none" as lm-eval's pattern does. Where the text is really a
// Python list, the choices keep their stray quotes, as they do there.
std::vector<std::string> cut_options(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  std::vector<std::string> options;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter < 'a' || letter > 'e' || !text.substr(at + 1).starts_with(kAfterLetter)) continue;
    const size_t start = at + 1 + kAfterLetter.size();
    const size_t end = letter == 'e' ? text.size() : text.find(", ", start);
    if (end == std::string_view::npos) continue;
    const std::string_view option = text.substr(start, end - start);
    if (option.find('\n') != std::string_view::npos) continue;
    options.emplace_back(option.substr(0, option.find_last_not_of(" ,") + 1));
    at = end + 1;
  }
  return options;
}

Item word_mathqa(const Record& record, const Record& label) {
  Item item{.context = "Question: " + record.text("Problem") + "\nAnswer:",
            .choices = cut_options(record.text("options"))};
  if (item.choices.size() < 2) {
    record.at("options").refuse("write the options as \"a ) 1 , b ) 2 , c ) 3 , d ) 4 , e ) 5\"");
  }
  item.gold = lettered_label(label, item.choices.size());
  return item;
}

Item word_openbookqa(const Record& record, const Record& label) {
  return ai2_question(record, label, "question_stem");
}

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

Item word_winogrande(const Record& record, const Record& label) {
  const std::string sentence = record.text("sentence");
  const size_t blank = sentence.find('_');
  if (blank == std::string::npos) record.at("sentence").refuse("it has no _ to fill in");
  return {.context = sentence.substr(0, blank),
          .choices = {record.text("option1"), record.text("option2")},
          .gold = numbered_label(label, 1, 2),
          .ending = std::string(python::strip(sentence.substr(blank + 1)))};
}

constexpr size_t kEndings = 4;

// Drops wikiHow's markup. A span in brackets does not reach over a line's end.
std::string clean(std::string_view raw) {
  const std::string text = python::replace(python::strip(raw), " [title]", ". ");
  std::string kept;
  size_t open = std::string::npos;
  for (const char c : text) {
    if (c == '[' && open == std::string::npos) open = kept.size();
    kept += c;
    if (c == ']' && open != std::string::npos) kept.resize(open);
    if (c == ']' || c == '\n') open = std::string::npos;
  }
  return python::replace(kept, "  ", " ");
}

Item word_hellaswag(const Record& record, const Record& label) {
  Item item{.context = clean(record.text("activity_label") + ": " + record.text("ctx_a") + " " +
                             capitalized(record.text("ctx_b")))};
  for (const std::string& ending : record.texts("endings")) item.choices.push_back(clean(ending));
  if (item.choices.size() != kEndings) {
    record.at("endings").refuse(
        fmt::format("there must be {} endings, not {}", kEndings, item.choices.size()));
  }
  item.gold = numbered_label(label, 0, kEndings);
  return item;
}

// llama.cpp's format: the context, the label and the endings, on a line each.
bool read_six_line_records(const DataFile& file, Split& split) {
  if (file.extension() != ".txt") return false;
  LineReader lines(file);
  const auto place = [&] { return fmt::format("{}, line {}", lines.name(), lines.line()); };
  while (const std::optional<std::string_view> context = lines.next_filled()) {
    Item item{.context = clean(*context), .place = place()};
    const auto required = [&] {
      if (const std::optional<std::string_view> line = lines.next_filled()) return *line;
      throw Error("{}: the file ends before this record's label and four endings", item.place);
    };
    const std::string_view label = trim(required());
    const int64_t gold = parse_integer(label).value_or(-1);
    if (gold < 0 || gold >= static_cast<int64_t>(kEndings)) {
      throw Error(
          "{}: the label \"{}\" is out of range: a record is a context, a label from 0 to "
          "3 and four endings, on a line each",
          place(), replace_invalid_utf8(label.substr(0, 40)));
    }
    item.gold = static_cast<int>(gold);
    while (item.choices.size() < kEndings) item.choices.push_back(clean(required()));
    split.items.push_back(std::move(item));
  }
  split.warnings = {
      "The data is in llama.cpp's six-line format, whose contexts differ slightly from lm-eval's."};
  return true;
}

}  // namespace

// PIQA (Bisk et al. 2020): which of two ways reaches an everyday physical goal.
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

// ARC-Easy (Clark et al. 2018): school science questions.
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

// COPA (Roemmele et al. 2011), from SuperGLUE: the likelier cause or effect.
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

// MathQA (Amini et al. 2019): word problems with five options.
std::unique_ptr<Task> make_mathqa(Options& options) {
  Benchmark mathqa{
      .layout = {.folders = {"mathqa", "math_qa"}, .foreign_words = {"challenge"}},
      .download = {.hub_id = "regisss/math_qa",
                   .url = "https://math-qa.github.io/math-QA/data/MathQA.zip"},
      .scored = {"test", 2985, "test.json"},
      .training = SplitName{"train", 29837, "train.json"},
      .columns = {"Problem", "options"},
      .label_column = "correct",
      .word = word_mathqa,
  };
  return make_choice_benchmark(std::move(mathqa), ChoiceScoring::kAccAndNorm, options);
}

// OpenBookQA (Mihaylov et al. 2018): elementary science, asked without the book.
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

// RTE (Dagan et al. 2006 and successors), from GLUE: whether one text entails another.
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

// WinoGrande (Sakaguchi et al. 2019): which option in the blank makes the sentence's end likelier.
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

// HellaSwag (Zellers et al. 2019): which of four endings continues a scene.
std::unique_ptr<Task> make_hellaswag(Options& options) {
  // The publisher's repository has been taken down, which leaves the Hub.
  Benchmark hellaswag{
      .layout = {.folders = {"hellaswag"}, .suffixes = {"full", "activitynet"}},
      .download = {.hub_id = "Rowan/hellaswag"},
      .scored = {"validation", 10042},
      .training = SplitName{"train", 39905},
      .columns = {"activity_label", "ctx_a", "ctx_b", "endings"},
      .text_columns = {"activity_label", "ctx_a", "endings"},  // wikiHow's items have no ctx_b.
      .label_column = "label",
      .word = word_hellaswag,
      .read_own_format = read_six_line_records,
  };
  return make_choice_benchmark(std::move(hellaswag), ChoiceScoring::kAccAndNorm, options);
}

}  // namespace kvstress
