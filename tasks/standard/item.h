// A record of a benchmark once it is worded, and the split that holds it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "datasets/records.h"

namespace kvstress {

struct Item {
  std::string context;
  // Of a task that generates: the part of the prompt that is read after a cut.
  std::string question;
  // What may follow, without the space before it. A task that generates accepts any of them.
  std::vector<std::string> choices;
  int gold = 0;
  // If set, each choice completes the context instead, and this is what is scored after it.
  std::optional<std::string> ending;
  size_t question_bytes = 0;  // Of multiple choice: the end of `context` that is its question.
  std::string place;          // The file and line, for messages.
};

struct Split {
  std::vector<Item> items;
  std::string source;
  std::optional<int64_t> official_items;
  std::vector<std::string> warnings;  // Where this copy of the data differs from lm-eval's.
};

// From a record's label to the index of the right choice. Errors name the file and the line.

// A whole number, where `first` stands for the first of `count` choices.
int numbered_label(const Record& label, int first, size_t count);
// One of `names`. Space around it is ignored, and so is letter case if that leaves one match.
int named_label(const Record& label, std::span<const std::string> names);
// Which of the lower-case `names` a keyword is.
int one_of(const Record& value, const std::vector<std::string>& names);
// a, b, c and so on, in either case.
int lettered_label(const Record& label, size_t count);

// A question of AI2's (ARC, OpenBookQA), nested as the publisher has it or flat as on the Hub,
// where `stem_column` holds the question.
Item ai2_question(const Record& record, const Record& label, std::string_view stem_column);

// An empty cell still makes a prompt and a score, so a column that was lost on export would
// otherwise pass unnoticed.
class EmptyColumns {
 public:
  // Counts a text, or a list of texts, if the record has one in that column.
  void note(const Record& record, const std::string& column);

  void refuse_if_always_empty() const;
  // Records with an empty text are run as they are, as lm-eval runs them.
  std::vector<std::string> warnings() const;

 private:
  struct Count {
    size_t records = 0;
    size_t empty = 0;
    std::string first_empty;  // Its place.
  };

  std::map<std::string, Count> counts_;
};

}  // namespace kvstress
