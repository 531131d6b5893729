// A record of a benchmark once it is worded, and the split that holds it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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

}  // namespace kvstress
