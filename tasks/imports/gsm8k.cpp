// GSM8K (Cobbe et al. 2021): word problems solved step by step, with lm-eval's two filters.
#include "tasks/metrics/text_metrics.h"
#include "tasks/standard/benchmark.h"
#include "tasks/standard/item_set.h"
#include "tokenizer/chat.h"

namespace kvstress {
namespace {

constexpr int kUsualExamples = 5;

// The examples are the context, so a cut before the question falls on them.
Item word(const Record& record, const Record& /*label*/) {
  const std::string solution = record.text("answer");
  if (solution.find("#### ") == std::string::npos) {
    record.at("answer").refuse("a solution must end with \"#### \" and its result");
  }
  return {.question = "Question: " + record.text("question") + "\nAnswer:", .choices = {solution}};
}

std::vector<Score> score_solution(std::span<const std::string> answers, std::string_view reply) {
  return {{"exact_match", best_over(answers, reply, marked_number_match)},
          {"flexible_match", best_over(answers, reply, last_number_match)}};
}

SplitName split_of(const std::string& name, size_t count, std::string sha256) {
  return {.name = name,
          .count = count,
          .url =
              "https://raw.githubusercontent.com/openai/grade-school-math/"
              "3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/" +
              name + ".jsonl",
          .url_sha256 = std::move(sha256)};
}

class Gsm8kTask final : public Task {
 public:
  explicit Gsm8kTask(Options& options)
      : data_(
            {.layout = {.folders = {"gsm8k", "grade-school-math"}, .foreign_words = {"socratic"}},
             .download = {.hub_id = "openai/gsm8k", .config = "main"},
             .scored = split_of("test", 1319,
                                "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14"),
             .training = split_of(
                 "train", 7473, "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465"),
             .columns = {"question", "answer"},
             .word = word},
            options, DrawKeys::Examples::kAllowed) {}

  RequestKind kind() const override { return RequestKind::kGenerate; }
  std::vector<MetricDescription> metrics() const override {
    return {{"exact_match"}, {"flexible_match"}};
  }
  std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const override {
    return score_solution(text.answers, reply);
  }

  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    const PromptFormat plain(setup.format->tokenizer());
    TaskSetup own = setup;
    if (!setup.chat_forced) own.format = &plain;
    own.fewshot = setup.fewshot.value_or(kUsualExamples);
    return make_reply_set(data_.load(own), data_.keys(), own,
                          {.max_new_tokens = 256,
                           .stop_strings = {"Question:", "</s>", "<|im_end|>"},
                           .score = score_solution},
                          "");
  }

 private:
  BenchmarkData data_;
};

}  // namespace

std::unique_ptr<Task> make_gsm8k(Options& options) { return std::make_unique<Gsm8kTask>(options); }

}  // namespace kvstress
