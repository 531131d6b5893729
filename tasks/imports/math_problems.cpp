// Problems that are solved step by step: GSM8K (Cobbe et al. 2021), MATH-500 (Lightman et al. 2023)
// and AIME. The answer is asked for in a box; GSM8K also has lm-eval's form.
#include <fmt/core.h>

#include <array>

#include "common/text.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/standard/benchmark.h"
#include "tasks/standard/item_set.h"
#include "tokenizer/chat.h"

namespace kvstress {
namespace {

constexpr std::string_view kResultMark = "#### ";
// DeepSeek's and Qwen's request, with which most results are published.
constexpr const char* kAskForBox =
    "Please reason step by step, and put your final answer within \\boxed{}.";

std::string gsm8k_solution(const Record& record) {
  std::string solution = record.text("answer");
  if (solution.find(kResultMark) == std::string::npos) {
    record.at("answer").refuse("a solution must end with \"#### \" and its result");
  }
  return solution;
}

// The examples are the context, so a cut before the question falls on them.
Item word_as_lm_eval(const Record& record, const Record& /*label*/) {
  return {.question = "Question: " + record.text("question") + "\nAnswer:",
          .choices = {gsm8k_solution(record)}};
}

// The problem is the context, and the request for a box plays the question.
Item boxed_item(const Record& record, std::string_view answer) {
  if (trim(answer).empty()) record.at("answer").refuse("is empty");
  const bool has_question = !record.has("problem") && record.has("question");
  return {.context = record.text(has_question ? "question" : "problem") + "\n",
          .question = kAskForBox,
          .choices = {std::string(trim(answer))}};
}

Item word_problem(const Record& record, const Record& /*label*/) {
  return boxed_item(record, record.text("answer"));
}

Item word_gsm8k_problem(const Record& record, const Record& /*label*/) {
  const std::string solution = gsm8k_solution(record);
  return boxed_item(record, solution.substr(solution.rfind(kResultMark) + kResultMark.size()));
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

Benchmark gsm8k_worded_by(decltype(Benchmark::word) word) {
  return {.layout = {.folders = {"gsm8k", "grade-school-math"}, .foreign_words = {"socratic"}},
          .download = {.hub_id = "openai/gsm8k", .config = "main"},
          .scored = split_of("test", 1319,
                             "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14"),
          .training = split_of("train", 7473,
                               "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465"),
          .usual_fewshot = 5,
          .columns = {"question", "answer"},
          .word = word};
}

class Gsm8kTask final : public Task {
 public:
  Gsm8kTask(Options& options, int max_new_tokens)
      : data_(gsm8k_worded_by(word_as_lm_eval), options, DrawKeys::Examples::kAllowed),
        max_new_tokens_(max_new_tokens) {}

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
    return make_reply_set(data_.load(own), data_.keys(), own,
                          {.max_new_tokens = max_new_tokens_,
                           .stop_strings = {"Question:", "</s>", "<|im_end|>"},
                           .score = score_solution},
                          "");
  }

 private:
  BenchmarkData data_;
  int max_new_tokens_;
};

class BoxedTask final : public Task {
 public:
  BoxedTask(Benchmark benchmark, Options& options, int max_new_tokens)
      : data_(std::move(benchmark), options, DrawKeys::Examples::kNone),
        max_new_tokens_(max_new_tokens) {}

  RequestKind kind() const override { return RequestKind::kGenerate; }
  std::vector<MetricDescription> metrics() const override { return math_metrics(); }
  std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const override {
    return score_as_math(text.answers, reply);
  }

  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    ItemPool pool = data_.load(setup);
    pool.is_lm_eval_task = false;
    return make_reply_set(std::move(pool), data_.keys(), setup,
                          {.max_new_tokens = max_new_tokens_, .score = score_as_math}, "");
  }

 private:
  BenchmarkData data_;
  int max_new_tokens_;
};

Benchmark problems_in(std::vector<std::string> folders, SplitSource download, SplitName scored) {
  return {.layout = {.folders = std::move(folders)},
          .download = std::move(download),
          .scored = std::move(scored),
          .columns = {"problem", "question", "answer"},
          .word = word_problem};
}

}  // namespace

std::unique_ptr<Task> make_gsm8k(Options& options) {
  const bool is_boxed =
      options.choice("form", {"lm-eval", "boxed"},
                     "after solved examples, or in a chat that asks for a \\boxed{} answer") ==
      "boxed";
  const std::optional<int> cap = ask_for_cap(options, "256, or 1024 if boxed");
  if (!is_boxed) return std::make_unique<Gsm8kTask>(options, cap.value_or(256));
  return std::make_unique<BoxedTask>(gsm8k_worded_by(word_gsm8k_problem), options,
                                     cap.value_or(1024));
}

std::unique_ptr<Task> make_math500(Options& options) {
  const int cap = ask_for_cap(options, "2048").value_or(2048);
  return std::make_unique<BoxedTask>(
      problems_in({"math500", "math-500"},
                  {.hub_id = "HuggingFaceH4/MATH-500", .hub_file = "test.jsonl"},
                  {.name = "test", .count = 500}),
      options, cap);
}

std::unique_ptr<Task> make_aime(Options& options) {
  struct Copy {
    const char* hub_id;
    const char* hub_file;
    const char* hub_split;
  };
  constexpr int kFirstYear = 2024;
  constexpr auto kCopies = std::to_array<Copy>({{"HuggingFaceH4/aime_2024", "", "train"},
                                                {"math-ai/aime25", "test.jsonl", "test"},
                                                {"math-ai/aime26", "aime2026.jsonl", "test"}});
  const int year = options.integer("year", kFirstYear, kFirstYear, kFirstYear + kCopies.size() - 1,
                                   "whose 30 problems");
  const int cap = ask_for_cap(options, "4096").value_or(4096);
  const Copy& copy = kCopies.at(year - kFirstYear);
  const std::string short_name = fmt::format("aime{}", year % 100);
  const std::string name = fmt::format("aime{}", year);
  return std::make_unique<BoxedTask>(
      problems_in({short_name, name, fmt::format("aime_{}", year)},
                  {.hub_id = copy.hub_id, .hub_file = copy.hub_file},
                  {.name = copy.hub_split,
                   .count = 30,
                   .other_names = {"test", "train", short_name, name}}),
      options, cap);
}

}  // namespace kvstress
