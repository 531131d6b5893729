// LAMBADA (Paperno et al. 2016), as OpenAI prepared it: the last word of a passage.
#include "tasks/standard/benchmark.h"

namespace kvstress {
namespace {

Item word_lambada_openai(const Record& record, const Record& /*label*/) {
  const std::string text = record.text("text");
  const size_t space = text.rfind(' ');
  if (space == std::string::npos) record.at("text").refuse("a passage needs at least two words");
  return {.context = text.substr(0, space), .choices = {text.substr(space)}};
}

}  // namespace

std::unique_ptr<Task> make_lambada_openai(Options& options) {
  Benchmark lambada{
      // The Hub's repository also holds translations, and `en` as a copy of the default.
      .layout = {.folders = {"lambada_openai", "lambada"},
                 .foreign_words = {"de", "en", "es", "fr", "it"}},
      .download = {.hub_id = "EleutherAI/lambada_openai",
                   .hub_file = "data/lambada_test.jsonl",
                   .url = "https://openaipublic.blob.core.windows.net/gpt-2/data/"
                          "lambada_test.jsonl",
                   .url_sha256 =
                       "4aa8d02cd17c719165fc8a7887fddd641f43fcafa4b1c806ca8abc31fabdb226"},
      .scored = {"test", 5153},
      .columns = {"text"},
      .word = word_lambada_openai,
  };
  return make_choice_benchmark(std::move(lambada), ChoiceScoring::kLastWord, options);
}

}  // namespace kvstress
