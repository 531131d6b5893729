#include "tasks/imports/longbench_tasks.h"

#include <array>

#include "common/error.h"
#include "tasks/metrics/text_metrics.h"

namespace kvstress {
namespace {

using enum LongBenchMetric;
using enum LongBenchForm;

constexpr std::string_view kShortAnswer =
    "A question about this text follows it.\n\n{context}\n\n"
    "Reply with a few words and nothing else.\nQuestion: {input}\nAnswer:";
constexpr std::string_view kPaper =
    "A question about this research paper follows it.\n\n{context}\n\n"
    "Reply with one phrase or sentence, with yes or no where that settles it, or with "
    "unanswerable where the paper does not say.\nQuestion: {input}\nAnswer:";
constexpr std::string_view kSummary =
    "Here is some text to sum up.\n\n{context}\n\nSum up all of it in about a page.\nSummary:";
constexpr std::string_view kMeeting =
    "These are the words spoken at a meeting.\n\n{context}\n\n"
    "Respond to this request in a few sentences.\nRequest: {input}\nResponse:";
constexpr std::string_view kLikeTheExamples =
    "Finish the last entry in the manner of those before it.\n\n{context}\n\n{input}";
constexpr std::string_view kLikeTheLines =
    "Finish the last entry in the manner of those before it.\n\n{context}\n{input}";
constexpr std::string_view kDistinct =
    "Some of these paragraphs appear more than once.\n\n{context}\n\n"
    "How many different paragraphs are there? Reply with the number alone.\nNumber:";
constexpr std::string_view kSource =
    "These paragraphs are numbered.\n\n{context}\n\nThis sums up one of them:\n\n{input}\n\n"
    "Which one? Reply with its number alone.\nNumber:";
constexpr std::string_view kSourceInChinese =
    "下列各段都有编号。\n\n{context}\n\n这段话概括了其中一段：\n\n{input}\n\n"
    "是哪一段？只写出它的编号。\n编号：";

constexpr auto kLongBenchTasks = std::to_array<LongBenchTask>({
    {"narrativeqa", kF1, 128, kShortAnswer},
    {"qasper", kF1, 128, kPaper},
    {"multifieldqa_en", kF1, 64, kShortAnswer, kChat, 150},
    {"hotpotqa", kF1, 32, kShortAnswer},
    {"2wikimqa", kF1, 32, kShortAnswer},
    {"musique", kF1, 32, kShortAnswer},
    {"gov_report", kRougeL, 512, kSummary},
    {"qmsum", kRougeL, 512, kMeeting},
    {"multi_news", kRougeL, 512, kSummary},
    {"trec", kClassification, 64, kLikeTheLines, kExamples},
    {"triviaqa", kF1, 32, kLikeTheExamples, kExamples},
    {"samsum", kRougeL, 128, kLikeTheExamples, kExamples},
    {"passage_count", kCount, 32, kDistinct},
    {"passage_retrieval_en", kRetrieval, 32, kSource},
    {"lcc", kCodeSimilarity, 64, "{context}", kCode, 500},
    {"repobench-p", kCodeSimilarity, 64, "{context}{input}", kCode, 500},
    {"lsht", kClassification, 64, kLikeTheLines, kExamples},
    {"passage_retrieval_zh", kRetrieval, 32, kSourceInChinese},
    {"multifieldqa_zh", kNeedsSegmentation},
    {"dureader", kNeedsSegmentation},
    {"vcsum", kNeedsSegmentation},
});

double retrieval_match(std::string_view reply, std::string_view answer) {
  const auto numbers = runs_of(answer, [](char32_t c) { return c >= '0' && c <= '9'; });
  if (numbers.empty()) throw Error("the answer \"{}\" has no paragraph's number", answer);
  return share_of_numbers(reply, numbers[0]);
}

}  // namespace

const LongBenchTask* find_longbench_task(std::string_view name) {
  for (const LongBenchTask& task : kLongBenchTasks) {
    if (task.name == name) return &task;
  }
  return nullptr;
}

std::string longbench_metric_name(LongBenchMetric metric) {
  constexpr std::array kNames = {"f1",        "rouge_l", "classification",
                                 "retrieval", "count",   "code_similarity"};
  return kNames.at(static_cast<size_t>(metric));
}

double score_longbench(const LongBenchTask& task, const SampleText& text, std::string_view reply) {
  if (task.form == kExamples) reply = first_line_of(reply);
  if (task.metric == kClassification) {
    if (text.classes.empty()) throw Error("{} cannot be scored without all_classes", task.name);
    return best_over(text.answers, reply, [&](std::string_view given, std::string_view gold) {
      return class_match(given, gold, text.classes);
    });
  }
  const TextMetric metric = task.metric == kF1          ? word_f1
                            : task.metric == kRougeL    ? rouge_l
                            : task.metric == kRetrieval ? retrieval_match
                            : task.metric == kCount     ? share_of_numbers
                                                        : code_similarity;
  return best_over(text.answers, reply, metric);
}

}  // namespace kvstress
