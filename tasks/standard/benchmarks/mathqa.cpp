// MathQA (Amini et al. 2019): word problems with five options.
#include "tasks/standard/benchmark.h"
#include "tasks/standard/labels.h"

namespace kvstress {
namespace {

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

}  // namespace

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

}  // namespace kvstress
