// Extractive question answering on any file in SQuAD's layout (Rajpurkar et al. 2016).
#include <fmt/core.h>

#include "common/lists.h"
#include "tasks/imports/qa_data.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/standard/item_set.h"
#include "tokenizer/chat.h"

namespace kvstress {
namespace {

std::vector<Score> score_squad(std::span<const std::string> answers, std::string_view reply) {
  return {{"f1", best_over(answers, reply, word_f1)},
          {"exact_match", best_over(answers, reply, same_words)}};
}

Split word_questions(const QaData& data) {
  Split split{.source = data.source,
              .official_items = data.official_questions,
              .warnings = {"The prompt's wording is kvstress's."}};
  add_all_new(split.warnings, data.warnings);
  if (data.unanswerable > 0) {
    split.warnings.push_back(
        fmt::format("{} questions that have no answer are left out.", data.unanswerable));
  }
  for (const QaQuestion& question : data.questions) {
    const QaParagraph& paragraph = data.paragraphs[question.paragraphs[0]];
    const std::string title =
        paragraph.article.empty() ? "" : "Title: " + paragraph.article + "\n\n";
    split.items.push_back({.context = title + "Passage: " + paragraph.text + "\n\n",
                           .question = "Question: " + question.text + "\n\n",
                           .choices = question.answers,
                           .place = question.place});
  }
  return split;
}

class SquadTask final : public Task {
 public:
  explicit SquadTask(Options& options)
      : keys_(options, DrawKeys::Examples::kAllowed),
        file_(options, "file"),
        max_new_tokens_(ask_for_cap(options, "48").value_or(48)) {}

  RequestKind kind() const override { return RequestKind::kGenerate; }
  std::vector<MetricDescription> metrics() const override { return {{"f1"}, {"exact_match"}}; }
  std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const override {
    return score_squad(text.answers, reply);
  }

  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    ItemPool pool{.task = "squad",
                  .scored = word_questions(load_qa_data(QaDataSet::kSquad1, file_, setup))};
    if (keys_.fewshot(setup) > 0) {
      pool.scored.warnings.emplace_back("An example may be about the question's own passage.");
    }
    const PromptFormat plain(setup.format->tokenizer());
    TaskSetup own = setup;
    if (!setup.chat_forced) own.format = &plain;
    return make_reply_set(std::move(pool), keys_, own,
                          {.answer_prefix = "Answer:",
                           .max_new_tokens = max_new_tokens_,
                           .stop_strings = {"\n"},
                           .score = score_squad},
                          "");
  }

 private:
  DrawKeys keys_;
  QaFileKey file_;
  int max_new_tokens_;
};

}  // namespace

std::unique_ptr<Task> make_squad(Options& options) { return std::make_unique<SquadTask>(options); }

}  // namespace kvstress
