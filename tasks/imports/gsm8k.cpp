// GSM8K (Cobbe et al. 2021): word problems solved step by step, with lm-eval's two filters.
#include "engine/tokenizer/chat.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/standard/benchmark.h"
#include "tasks/standard/custom/reply_set.h"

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

class Gsm8kTask final : public Task {
 public:
  explicit Gsm8kTask(Options& options)
      : data_({.layout = {.folders = {"gsm8k", "grade-school-math"}, .foreign_words = {"socratic"}},
               .download = {.hub_id = "openai/gsm8k", .config = "main"},
               .scored = {"test", 1319},
               .training = SplitName{"train", 7473},
               .columns = {"question", "answer"},
               .word = word},
              options, DrawKeys::Examples::kAllowed) {}

  RequestKind kind() const override { return RequestKind::kGenerate; }
  std::vector<MetricSpec> metrics() const override { return {{"exact_match"}, {"flexible_match"}}; }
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
