// One of RULER's 13 tasks: generated for the model's tokenizer, or read from RULER's own files.
#include "tasks/ruler/ruler_task.h"

#include <algorithm>
#include <cassert>

#include "common/lists.h"
#include "common/text.h"
#include "tasks/imports/ruler_files.h"
#include "tasks/imports/worded_set.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/ruler/generator.h"

namespace kvstress {
namespace {

using Candidates = std::vector<std::string>;

bool is_part_of_word(char32_t c) { return is_ascii_letter_or_digit(c) || c == '-'; }

// The words of the text that are built like `model`, in lower case.
Candidates words_like(RulerKind kind, std::string_view model, std::string_view text) {
  const auto is_hyphenated = [](std::string_view word) {
    return word.find('-', 1) < word.size() - 1;
  };
  const auto is_upper = [](std::string_view word) {
    return std::ranges::all_of(word, is_ascii_upper);
  };
  Candidates words;
  for (const std::string_view word : runs_of(text, is_part_of_word)) {
    const bool is_coded = kind == RulerKind::kVariables || kind == RulerKind::kFrequentWords;
    const bool fits = is_coded ? word.size() == model.size() && is_upper(word) == is_upper(model)
                               : is_hyphenated(word);
    if (fits) words.push_back(ascii_lower(word));
  }
  return words;
}

Candidates candidates_like(RulerKind kind, std::string_view model, std::string_view text) {
  if (kind == RulerKind::kNeedles) {
    for (const AnswerForm form : {AnswerForm::kUuid, AnswerForm::kWholeNumber}) {
      if (find_candidates(model, form) == Candidates{ascii_lower(model)}) {
        return find_candidates(text, form, model);
      }
    }
  }
  return words_like(kind, model, text);
}

std::optional<double> strict_match(RulerKind kind, std::span<const std::string> answers,
                                   std::string_view reply) {
  if (kind == RulerKind::kDocuments) return best_over(answers, first_line_of(reply), same_words);
  Candidates wanted;
  for (const std::string& answer : answers) {
    wanted.push_back(ascii_lower(answer));
    if (candidates_like(kind, answers[0], answer) != Candidates{wanted.back()}) return std::nullopt;
  }
  const Candidates given = candidates_like(kind, answers[0], reply);
  const bool matches = given.size() >= wanted.size() &&
                       std::is_permutation(wanted.begin(), wanted.end(), given.begin());
  return matches ? 1 : 0;
}

constexpr int kUsualSamples = 20;

class GeneratedRulerSet final : public SampleSet {
 public:
  GeneratedRulerSet(const Task& task, const std::string& name,
                    std::unique_ptr<RulerGenerator> generator, int size, const TaskSetup& setup)
      : task_(task),
        generator_(std::move(generator)),
        size_(std::min(size, generator_->most_samples())),
        // Neither the length nor an option is part of the seed, so a sweep over them is paired.
        rng_(Rng(setup.seed).derive(name)),
        data_(generator_->data()),
        warnings_{"The wording is kvstress's, so scores are not RULER's to the digit."} {
    add_all_new(warnings_, generator_->warnings());
    int least = 0;
    for (int index = 0; index < size_; ++index) {
      least = std::max(least, generator_->least_tokens(index, rng_.derive(index)));
    }
    if (auto warning = check_probe_length(name, least, setup)) warnings_.push_back(*warning);
    generator_->make(0, rng_.derive(0));  // What cannot make a sample fails now, not in the run.
  }

  int size() const override { return size_; }
  Sample sample(int index) const override { return generator_->make(index, rng_.derive(index)); }
  std::vector<Score> score(const Sample& sample,
                           std::span<const Response> responses) const override {
    assert(responses.size() == 1);
    return task_.score_reply(sample.text, responses[0].text);
  }
  DataInfo data() const override { return data_; }
  std::vector<std::string> warnings() const override { return warnings_; }

 private:
  const Task& task_;
  std::unique_ptr<RulerGenerator> generator_;
  int size_;
  Rng rng_;
  DataInfo data_;
  std::vector<std::string> warnings_;
};

// `contains`, which is RULER's own metric, then `exact_match`. That is left out where the answers
// have no form by which to tell candidates, as in some imported files.
std::vector<Score> score_ruler(RulerKind kind, const SampleText& text, std::string_view reply) {
  require_answers(text);
  const double recall = ruler_recall(reply, text.answers);
  std::vector<Score> scores = {
      {"contains", kind == RulerKind::kDocuments && recall > 0 ? 1 : recall}};
  if (const auto strict = strict_match(kind, text.answers, reply)) {
    scores.push_back({"exact_match", *strict});
  }
  return scores;
}

class RulerTask final : public Task {
 public:
  explicit RulerTask(Options& options) : name_(options.name()), kind_(*ruler_kind_of(name_)) {
    constexpr std::array kDesigns = {design_needles, design_variables, design_common_words,
                                     design_frequent_words, design_documents};
    file_ =
        options.text("file", "none", "a file of RULER's or kvpress's; --lengths does not apply");
    const bool published =
        !file_ && "published" == options.choice("source", {"generated", "published"},
                                                "published finds such a file for each length");
    samples_ = options.optional_integer("samples", "--samples, else 20 or a whole file", 1,
                                        1'000'000, "how many samples to run");
    if (file_ || published) return;  // The other keys could change nothing, so they are refused.
    design_ = kDesigns.at(static_cast<size_t>(kind_))(options);
    form_ = options.choice("form", {"auto", "chat", "completion"},
                           "a question, or only a sentence to finish; auto follows --chat");
    absent_ = "absent" == options.choice("control", {"none", "absent"},
                                         "absent leaves the answers out of the context");
  }

  RequestKind kind() const override { return RequestKind::kGenerate; }
  bool has_length() const override { return !file_; }
  std::vector<MetricDescription> metrics() const override {
    return {{"contains"}, {"exact_match"}};
  }
  std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const override {
    return score_ruler(kind_, text, reply);
  }

  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    if (!design_) {
      WordedSplit split = file_ ? read_ruler_file(name_, DataFile::parse(*file_))
                                : load_published_ruler(name_, setup);
      split.samples = samples_;
      return make_worded_set(std::move(split), *this, setup);
    }
    check_probe_length(name_, 0, setup);  // Before any work that grows with the length.
    RulerFrame frame{
        .format = form_ == "completion" ? PromptFormat(setup.format->tokenizer()) : *setup.format,
        .absent = absent_,
        .length = setup.length.value(),
        .cap = ruler_cap(kind_)};
    frame.asks = frame.format.is_chat() || form_ == "chat";
    return std::make_unique<GeneratedRulerSet>(
        *this, name_, design_(frame, setup),
        samples_.value_or(setup.samples.value_or(kUsualSamples)), setup);
  }

 private:
  std::string name_;
  RulerKind kind_;
  std::optional<std::string> file_;
  std::optional<int> samples_;
  RulerDesign design_;  // None for imported records.
  std::string form_;
  bool absent_ = false;
};

}  // namespace

std::optional<RulerKind> ruler_kind_of(std::string_view task) {
  if (!holds(kRulerTasks, task)) return std::nullopt;
  if (task == "vt") return RulerKind::kVariables;
  if (task == "cwe") return RulerKind::kCommonWords;
  if (task == "fwe") return RulerKind::kFrequentWords;
  return task.starts_with("qa_") ? RulerKind::kDocuments : RulerKind::kNeedles;
}

int ruler_cap(RulerKind kind) {
  constexpr std::array kCaps = {128, 30, 120, 50, 32};
  return kCaps.at(static_cast<size_t>(kind));
}

std::unique_ptr<Task> make_ruler(Options& options) { return std::make_unique<RulerTask>(options); }

}  // namespace kvstress
