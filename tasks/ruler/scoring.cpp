#include "tasks/ruler/scoring.h"

#include <algorithm>

#include "common/text.h"
#include "tasks/answer_match.h"
#include "tasks/imports/worded_set.h"
#include "tasks/metrics/text_metrics.h"

namespace kvstress {
namespace {

using Candidates = std::vector<std::string>;

bool is_part_of_word(char32_t c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-';
}

// The words of the text that are built like `model`, in lower case.
Candidates words_like(RulerKind kind, std::string_view model, std::string_view text) {
  const auto is_hyphenated = [](std::string_view word) {
    return word.find('-', 1) < word.size() - 1;
  };
  const auto is_upper = [](std::string_view word) {
    return std::all_of(word.begin(), word.end(), [](char c) { return c >= 'A' && c <= 'Z'; });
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

}  // namespace

std::optional<RulerKind> ruler_kind_of(std::string_view task) {
  if (std::find(kRulerTasks.begin(), kRulerTasks.end(), task) == kRulerTasks.end()) {
    return std::nullopt;
  }
  if (task == "vt") return RulerKind::kVariables;
  if (task == "cwe") return RulerKind::kCommonWords;
  if (task == "fwe") return RulerKind::kFrequentWords;
  return task.starts_with("qa_") ? RulerKind::kDocuments : RulerKind::kNeedles;
}

int ruler_cap(RulerKind kind) {
  constexpr std::array kCaps = {128, 30, 120, 50, 32};
  return kCaps.at(static_cast<size_t>(kind));
}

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

}  // namespace kvstress
