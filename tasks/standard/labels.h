// From a record's label to the index of the right choice. Errors name the file and the line.
#pragma once

#include <span>

#include "datasets/records.h"
#include "tasks/standard/item.h"

namespace kvstress {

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

}  // namespace kvstress
