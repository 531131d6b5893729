// HellaSwag (Zellers et al. 2019): which of four endings continues a scene.
#include "common/error.h"
#include "common/text.h"
#include "common/unicode.h"
#include "tasks/standard/benchmark.h"
#include "tasks/standard/labels.h"
#include "tasks/standard/python_text.h"

namespace kvstress {
namespace {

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
  const auto next = [&] {
    std::optional<std::string_view> line = lines.next();
    while (line && trim(*line).empty()) line = lines.next();
    return line;
  };
  const auto place = [&] { return fmt::format("{}, line {}", lines.name(), lines.line()); };
  while (const std::optional<std::string_view> context = next()) {
    Item item{.context = clean(*context), .place = place()};
    const auto required = [&] {
      if (const std::optional<std::string_view> line = next()) return *line;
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
