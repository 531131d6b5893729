// RULER's `qa_1` and `qa_2`: a real question, whose paragraphs are shuffled among others.
#include <algorithm>
#include <numeric>

#include "common/error.h"
#include "common/lists.h"
#include "common/unicode.h"
#include "tasks/imports/qa_data.h"
#include "tasks/imports/worded_set.h"
#include "tasks/probe_layout.h"
#include "tasks/ruler/generator.h"

namespace kvstress {
namespace {

// Which paragraphs a sample may show. It takes the first of `others`, and goes round if need be.
struct DocumentPlan {
  const QaQuestion* question = nullptr;
  std::vector<int> own;  // The question's. One that holds an answer comes first.
  std::vector<int> others;
  double depth = 0;  // Of the first of `own`.
  Rng rng{0};
};

class DocumentGenerator final : public RulerGenerator {
 public:
  DocumentGenerator(RulerFrame frame, QaData data, Depth depth)
      : frame_(std::move(frame)), data_(std::move(data)), depth_(depth) {}

  int least_tokens(int index, Rng rng) const override {
    return tokens_taken(sample_of_text(text(own_documents(index, rng), 0), frame_.format));
  }

  Sample make(int index, Rng rng) const override {
    DocumentPlan plan = own_documents(index, rng);
    plan.others = other_documents(*plan.question, rng.derive("others"));
    const auto text_with = [&](int count) { return text(plan, count); };
    const int count = count_fitting_items(frame_, 0, text_with);
    Sample sample = sample_of_text(text_with(count), frame_.format);
    sample.item = index;
    if (!frame_.absent) sample.needles = {locate(plan, sample.text.context)};
    if (static_cast<size_t>(count) > plan.others.size()) {
      sample.warnings.emplace_back("the data is too short for this length, so documents repeat");
    }
    return sample;
  }

  DataInfo data() const override {
    return {data_.source, data_.digest(), data_.questions.size(), data_.official_questions};
  }
  std::vector<std::string> warnings() const override { return data_.warnings; }
  int most_samples() const override { return static_cast<int>(data_.questions.size()); }

 private:
  const std::string& paragraph(int number) const { return data_.paragraphs[number].text; }

  // The first answer that the paragraph holds, if any.
  std::optional<std::string_view> answer_in(int number, const QaQuestion& question) const {
    for (const std::string& answer : question.answers) {
      const size_t at = paragraph(number).find(answer);
      if (at != std::string::npos)
        return std::string_view(paragraph(number)).substr(at, answer.size());
    }
    return std::nullopt;
  }

  DocumentPlan own_documents(int index, Rng rng) const {
    DocumentPlan plan{.question = &data_.questions.at(index), .rng = rng.derive("order")};
    plan.depth = depth_.draw(rng);
    if (!frame_.absent) plan.own = plan.question->paragraphs;
    std::stable_partition(plan.own.begin(), plan.own.end(), [&](int number) {
      return answer_in(number, *plan.question).has_value();
    });
    return plan;
  }

  // Those of the question's own article come first.
  std::vector<int> other_documents(const QaQuestion& question, Rng rng) const {
    std::vector<int> others(data_.paragraphs.size());
    std::iota(others.begin(), others.end(), 0);
    std::erase_if(others, [&](int number) { return holds(question.paragraphs, number); });
    rng.shuffle(others);
    const std::string& article = data_.paragraphs[question.paragraphs[0]].article;
    std::stable_partition(others.begin(), others.end(),
                          [&](int number) { return data_.paragraphs[number].article == article; });
    if (frame_.absent) drop_those_with_answers(others, question);
    if (others.empty()) {
      throw Error("{}: the data has no other paragraph to fill the length with", question.place);
    }
    return others;
  }

  // Looks only as far into the data as the length can reach.
  void drop_those_with_answers(std::vector<int>& others, const QaQuestion& question) const {
    constexpr size_t kMostBytesPerToken = 16;
    // A verdict is no quotation, and nearly every paragraph holds the letters "no".
    if (question.answers[0] == "yes" || question.answers[0] == "no") return;
    std::vector<int> kept;
    size_t bytes = 0;
    for (const int number : others) {
      if (bytes > frame_.length * kMostBytesPerToken) break;
      const std::string lowered = to_lower(paragraph(number));
      const auto is_held = [&](const std::string& answer) {
        return lowered.find(to_lower(answer)) != std::string::npos;
      };
      if (std::ranges::any_of(question.answers, is_held)) continue;
      kept.push_back(number);
      bytes += lowered.size();
    }
    others = std::move(kept);
  }

  SampleText text(const DocumentPlan& plan, int others) const {
    std::vector<int> shown(plan.own.begin() + (plan.own.empty() ? 0 : 1), plan.own.end());
    for (int i = 0; i < others; ++i) shown.push_back(plan.others[i % plan.others.size()]);
    Rng(plan.rng).shuffle(shown);
    if (!plan.own.empty()) {
      const auto place = static_cast<size_t>(plan.depth * static_cast<double>(shown.size() + 1));
      shown.insert(shown.begin() + std::min(place, shown.size()), plan.own[0]);
    }
    std::string body;
    for (size_t i = 0; i < shown.size(); ++i) {
      body += fmt::format("{}Text {}:\n{}", i == 0 ? "" : "\n\n", i + 1, paragraph(shown[i]));
    }
    const std::string asked = "Question: " + plan.question->text;
    // Nothing but the question says what is wanted, so the completion form keeps it.
    SampleText text = frame_.text(
        {.instruction = "One or more of these texts answer the question that follows them.",
         .question = "Reply from the texts, with a few words and nothing else.\n" + asked,
         .answer_prefix = frame_.asks ? "Answer:" : asked + "\nAnswer:"},
        "", body, plan.question->answers);
    text.max_new_tokens = std::max(
        frame_.cap, new_tokens_for(std::span(text.answers).first(1), frame_.format.tokenizer()));
    return text;
  }

  // Where no paragraph holds an answer, as for yes or no, the whole paragraph stands for it.
  NeedlePlace locate(const DocumentPlan& plan, const std::string& context) const {
    const std::string_view document = paragraph(plan.own[0]);
    const std::string_view answer = answer_in(plan.own[0], *plan.question).value_or(document);
    const size_t begin = context.find(fmt::format(":\n{}\n\n", document)) + 2;
    const size_t before =
        frame_.format.encode({.context = context.substr(0, begin), .question = "?"}).context.size();
    const auto tokens_to = [&](std::string_view part) {
      const Tokenizer& tokenizer = frame_.format.tokenizer();
      return static_cast<int>(before + tokenizer.encode(part, TextPosition::kContinuation).size());
    };
    const size_t answer_at = answer.data() - document.data();
    const size_t word_at = document.find_last_of(" \n", answer_at);
    const size_t word_end = document.find_first_of(" \n", answer_at + answer.size());
    return {
        .bytes = {static_cast<int>(begin), static_cast<int>(begin + document.size())},
        .tokens = {static_cast<int>(before), tokens_to(document)},
        // Whole words, because a token may reach over the answer's edge.
        .answer_tokens = {tokens_to(document.substr(0, word_at == std::string::npos ? 0 : word_at)),
                          tokens_to(document.substr(0, word_end))},
        .depth = plan.depth};
  }

  RulerFrame frame_;
  QaData data_;
  Depth depth_;
};

}  // namespace

RulerDesign design_documents(Options& options) {
  const Depth depth(options, "random");
  const QaDataSet set = options.name() == "qa_1" ? QaDataSet::kSquad2 : QaDataSet::kHotpot;
  const QaFileKey file(options, "questions");
  return [=](const RulerFrame& frame, const TaskSetup& setup) {
    return std::make_unique<DocumentGenerator>(frame, load_qa_data(set, file, setup), depth);
  };
}

}  // namespace kvstress
