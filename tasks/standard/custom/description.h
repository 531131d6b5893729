// The JSON file that describes a user's own task (docs/tasks.md).
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "datasets/records.h"
#include "tasks/standard/item_set.h"

namespace kvstress {

// A text in which `{{column}}` stands for a record's value.
class TextTemplate {
 public:
  TextTemplate() = default;
  // `source` holds the text, and is named in errors.
  explicit TextTemplate(const Record& source);

  std::string fill(const Record& record) const;
  const std::vector<std::string>& columns() const { return columns_; }

 private:
  std::vector<std::string> columns_;
  std::vector<std::string> texts_before_;  // One per column.
  std::string last_text_;
};

// Never guessed: among choices such as "1" and "2", a label could be of several forms.
enum class LabelForm { kIndex, kNumber, kLetter, kText };

struct ChoiceRules {
  std::vector<TextTemplate> templates;  // One a choice; or else
  std::string list_column;              // a column that lists them.
  std::string label_column;
  LabelForm label_form = LabelForm::kIndex;
};

struct Description {
  std::filesystem::path data;
  std::optional<std::filesystem::path> examples;
  std::string instruction;
  std::optional<TextTemplate> context;
  TextTemplate prompt;
  std::optional<ChoiceRules> choices;  // Without them, the task generates.
  std::string answers_column;
  ReplyRules reply;
  std::vector<MetricDescription> metrics;  // The chosen one first.

  bool generates() const { return !choices; }
};

Description read_description(const std::filesystem::path& file);

}  // namespace kvstress
